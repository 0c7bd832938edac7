//! One attempt to get one file.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::sync::mpsc::{self, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::{Duration, Instant};

use ureq::Agent;
use ureq::tls::{Certificate, TlsConfig};

use super::settings::Settings;

/// A server must send so much within each timeout.
const CHUNK: u64 = 100 << 10;

/// Why a server gave no file. Its words are not yet safe text.
#[derive(Clone, Debug)]
pub enum Failure {
    Absent,
    /// Asking again would not help.
    Refused(String),
    /// It answered, but with an error of its own or only in part.
    Broken(String),
    Unreachable(String),
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but it builds fast")]
pub fn agent() -> Agent {
    // It fails only if a provider is there already.
    _ = rustls::crypto::ring::default_provider().install_default();
    let roots = rustls_native_certs::load_native_certs().certs;
    let roots = roots.iter().map(|root| Certificate::from_der(root).to_owned());
    let config = Agent::config_builder().tls_config(TlsConfig::builder().root_certs(roots.into()).build());
    config.http_status_as_error(false).timeout_connect(Some(Duration::from_secs(10))).build().into()
}

/// Writes what `url` has to `file`, by `deadline`.
pub fn download(
    agent: &Agent,
    settings: &Settings,
    url: &str,
    deadline: Option<Instant>,
    mut file: &File,
) -> Result<(), Failure> {
    // The client has no limit for one read, so a thread of its own does the waiting.
    let (sender, chunks) = mpsc::sync_channel(4);
    let request = (agent.clone(), settings.clone(), url.to_owned());
    let ask =
        move || _ = receive(&request.0, &request.1, &request.2, &sender).map_err(|it| sender.send(Err(it)));
    thread::Builder::new().spawn(ask).map_err(|cause| Failure::Refused(cause.to_string()))?;
    loop {
        let left =
            deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = settings.timeout.unwrap_or(Duration::MAX);
        match chunks.recv_timeout(timeout.min(left)) {
            _ if left.is_zero() => {
                return Err(Failure::Refused("it took longer than DEBUGINFOD_MAXTIME".into()));
            }
            Ok(chunk) => {
                file.write_all(&chunk?).map_err(|cause| Failure::Refused(format!("the cache: {cause}")))?
            }
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) if left <= timeout => {}
            Err(RecvTimeoutError::Timeout) => {
                return Err(Failure::Unreachable(
                    "it sent less than 100 KiB within DEBUGINFOD_TIMEOUT".into(),
                ));
            }
        }
    }
}

fn receive(
    agent: &Agent,
    settings: &Settings,
    url: &str,
    chunks: &SyncSender<Result<Vec<u8>, Failure>>,
) -> Result<(), Failure> {
    let (mut body, announced) = match url.strip_prefix("file://").map(File::open) {
        None => request(agent, settings, url)?,
        Some(Ok(file)) => (Box::new(file) as _, None),
        Some(Err(cause)) if cause.kind() == ErrorKind::NotFound => return Err(Failure::Absent),
        Some(Err(cause)) => return Err(Failure::Refused(cause.to_string())),
    };
    let (mut size, limit) = (0, settings.largest_file);
    while announced.unwrap_or(0).max(size) <= limit {
        let mut chunk = Vec::new();
        let read = body.by_ref().take(CHUNK).read_to_end(&mut chunk);
        size += read.map_err(|cause: io::Error| Failure::Broken(cause.to_string()))? as u64;
        if chunk.is_empty() || chunks.send(Ok(chunk)).is_err() {
            let is_cut = |announced| Failure::Broken(format!("it sent {size} bytes of {announced}"));
            return announced.filter(|&announced| announced != size).map(is_cut).map_or(Ok(()), Err);
        }
    }
    Err(Failure::Refused(format!("the file has more than {limit} bytes (DEBUGINFOD_MAXSIZE)")))
}

/// The body, and its announced size.
fn request(agent: &Agent, settings: &Settings, url: &str) -> Result<(Box<dyn Read>, Option<u64>), Failure> {
    let headers = settings.headers().map_err(Failure::Refused)?;
    let request = headers.iter().fold(agent.get(url), |request, (name, value)| request.header(name, value));
    let response = request.call().map_err(|cause| Failure::Unreachable(cause.to_string()))?;
    let (status, answer) = (response.status(), format!("it answered {}", response.status()));
    match status.as_u16() {
        200 => {}
        404 => return Err(Failure::Absent),
        408 | 429 | 500.. => return Err(Failure::Broken(answer)),
        _ => return Err(Failure::Refused(answer)),
    }
    let size = |name| response.headers().get(name)?.to_str().ok()?.trim().parse().ok();
    let announced = size("X-DEBUGINFOD-SIZE").or_else(|| size("Content-Length"));
    Ok((Box::new(response.into_body().into_reader()), announced))
}
