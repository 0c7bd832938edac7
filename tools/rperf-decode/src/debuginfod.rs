//! A client of debuginfod, which serves the files of a build under `/buildid/ID/`.

use std::env;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rperf_machine::{Artifact, BuildId, FileServer};
use tempfile::NamedTempFile;
use ureq::Agent;

const LARGEST_FILE: u64 = 16 << 30;
const CONNECTING: Duration = Duration::from_secs(10);
/// A server may first have to unpack a package.
const ANSWERING: Duration = Duration::from_secs(90);
const SENDING: Duration = Duration::from_secs(3600);

#[derive(Debug)]
struct Server {
    url: String,
    /// Waiting for it once for each file would take hours.
    is_unreachable: AtomicBool,
}

#[derive(Debug)]
pub struct Debuginfod {
    servers: Vec<Server>,
    cache: PathBuf,
    agent: OnceLock<Agent>,
}

impl Debuginfod {
    /// Reads the variables of elfutils' client, whose cache it shares. There is none without `DEBUGINFOD_URLS`.
    pub fn from_environment() -> Option<Self> {
        let server =
            |url: &str| Server { url: url.trim_end_matches('/').into(), is_unreachable: false.into() };
        let urls = env::var("DEBUGINFOD_URLS").ok()?;
        // The list can also hold settings, such as `ima:enforcing`.
        let servers: Vec<_> = urls.split_whitespace().filter(|url| url.contains("://")).map(server).collect();
        let folder = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let caches = folder("XDG_CACHE_HOME").or_else(|| Some(folder("HOME")?.join(".cache")));
        let cache = folder("DEBUGINFOD_CACHE_PATH").or_else(|| Some(caches?.join("debuginfod_client")))?;
        (!servers.is_empty()).then(|| Self { servers, cache, agent: OnceLock::new() })
    }

    fn download(&self, server: &Server, resource: &str, folder: &Path) -> io::Result<NamedTempFile> {
        let url = format!("{}/buildid/{resource}", server.url);
        let response = self.agent.get_or_init(agent).get(url).call().map_err(|error| match error {
            ureq::Error::StatusCode(404) => ErrorKind::NotFound.into(),
            ureq::Error::StatusCode(_) => error.into_io(),
            _ => {
                server.is_unreachable.store(true, Ordering::Relaxed);
                error.into_io()
            }
        })?;
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        io::copy(&mut response.into_body().into_with_config().limit(LARGEST_FILE).reader(), &mut file)?;
        Ok(file)
    }
}

impl FileServer for Debuginfod {
    fn fetch(
        &self,
        id: BuildId,
        artifact: Artifact,
        is_right: &dyn Fn(&File) -> bool,
    ) -> io::Result<PathBuf> {
        let name = match artifact {
            Artifact::Executable => "executable",
            Artifact::DebugInfo => "debuginfo",
        };
        let folder = self.cache.join(id.to_string());
        let path = folder.join(name);
        // elfutils notes a miss by an empty file.
        if path.metadata().is_ok_and(|cached| cached.len() > 0) {
            return Ok(path);
        }
        let mut failure = ErrorKind::HostUnreachable.into();
        for server in self.servers.iter().filter(|server| !server.is_unreachable.load(Ordering::Relaxed)) {
            match self.download(server, &format!("{id}/{name}"), &folder) {
                Ok(file) if is_right(file.as_file()) => {
                    file.persist(&path)?;
                    return Ok(path);
                }
                Ok(_) => failure = ErrorKind::InvalidData.into(),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

#[expect(
    deprecated,
    reason = "ring has no post-quantum key exchange, but the files are public, and it builds fast"
)]
fn agent() -> Agent {
    // It fails only if a provider is there already.
    _ = rustls::crypto::ring::default_provider().install_default();
    let config = Agent::config_builder().timeout_resolve(Some(CONNECTING)).timeout_connect(Some(CONNECTING));
    config.timeout_recv_response(Some(ANSWERING)).timeout_recv_body(Some(SENDING)).build().into()
}
