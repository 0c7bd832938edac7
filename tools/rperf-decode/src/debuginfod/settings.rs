//! The variables of elfutils' client, as `debuginfod-client-config(7)` gives them.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fs};

use rperf_text::printable_path;

#[derive(Clone, Debug)]
pub struct Url {
    pub prefix: String,
    /// Whether `ima:enforcing` allows only signed files from it.
    pub needs_signature: bool,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub urls: Vec<Url>,
    pub cache: PathBuf,
    /// How long a server may take for 100 KiB.
    pub timeout: Option<Duration>,
    /// How long one file may take.
    pub most_time: Option<Duration>,
    pub largest_file: u64,
    pub retries: u64,
    pub headers_file: Option<PathBuf>,
}

impl Settings {
    const LARGEST_FILE: u64 = 16 << 30;

    /// There are none without a server.
    pub fn from_environment() -> Option<Self> {
        let path = |name| env::var_os(name).filter(|path| !path.is_empty()).map(PathBuf::from);
        let number = |name| env::var(name).ok()?.trim().parse::<i64>().ok();
        let positive = |number: i64| u64::try_from(number).ok().filter(|&number| number > 0);
        let old_cache =
            || Some(path("HOME")?.join(".debuginfod_client_cache")).filter(|cache| cache.is_dir());
        let caches = || path("XDG_CACHE_HOME").or_else(|| Some(path("HOME")?.join(".cache")));
        let cache = path("DEBUGINFOD_CACHE_PATH").or_else(old_cache);
        Some(Self {
            urls: Some(urls(&env::var("DEBUGINFOD_URLS").ok()?)).filter(|urls| !urls.is_empty())?,
            cache: cache.or_else(|| Some(caches()?.join("debuginfod_client")))?,
            timeout: positive(number("DEBUGINFOD_TIMEOUT").unwrap_or(90)).map(Duration::from_secs),
            most_time: number("DEBUGINFOD_MAXTIME").and_then(positive).map(Duration::from_secs),
            largest_file: number("DEBUGINFOD_MAXSIZE").and_then(positive).unwrap_or(Self::LARGEST_FILE),
            retries: positive(number("DEBUGINFOD_RETRY_LIMIT").unwrap_or(2)).unwrap_or(0),
            headers_file: path("DEBUGINFOD_HEADERS_FILE"),
        })
    }

    /// The names and values to send with each request.
    pub fn headers(&self) -> Result<Vec<(String, String)>, String> {
        let mut headers = Vec::new();
        if self.largest_file != Self::LARGEST_FILE {
            headers.push(("X-DEBUGINFOD-MAXSIZE".into(), self.largest_file.to_string()));
        }
        let Some(path) = &self.headers_file else { return Ok(headers) };
        let name = printable_path(path);
        let text = fs::read_to_string(path).map_err(|cause| format!("{name}: {cause}"))?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
            // The line may hold a secret, so it is not shown.
            let (key, value) =
                line.split_once(':').ok_or(format!("{name}: line {number} is not NAME: VALUE"))?;
            headers.push((key.trim().into(), value.trim().into()));
        }
        Ok(headers)
    }

    /// How long the cache remembers that no server has a file.
    pub fn miss_time(&self) -> Duration {
        let text = fs::read_to_string(self.cache.join("cache_miss_s")).unwrap_or_default();
        Duration::from_secs(text.trim().parse().unwrap_or(600))
    }
}

/// A tag such as `ima:enforcing` holds for the URLs after it.
fn urls(list: &str) -> Vec<Url> {
    let (mut urls, mut needs_signature) = (Vec::new(), false);
    for word in list.split_whitespace() {
        match word.strip_prefix("ima:") {
            Some(policy) => needs_signature = policy != "ignore",
            None => {
                let scheme = if word.contains("://") { "" } else { "http://" };
                urls.push(Url { prefix: format!("{scheme}{}", word.trim_end_matches('/')), needs_signature });
            }
        }
    }
    urls
}
