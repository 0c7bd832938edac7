//! A client of debuginfod, which serves the files of a build under `/buildid/ID/`. It shares elfutils' cache.
//!
//! The crate `debuginfod` heeds none of the limits and headers that elfutils documents.

mod download;
mod settings;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Instant;

use rperf_machine::{Artifact, BuildId, FileServer};
use rperf_text::{counted, printable, printable_path};
use tempfile::NamedTempFile;
use ureq::Agent;

use self::download::{Failure, download};
use self::settings::{Settings, Url};

#[derive(Debug)]
struct Server {
    url: Url,
    /// Why it is no longer asked. Waiting for it once for each file would take hours.
    outage: OnceLock<Failure>,
}

#[derive(Debug)]
pub struct Debuginfod {
    settings: Settings,
    servers: Vec<Server>,
    agent: OnceLock<Agent>,
    /// For each server and answer: how many files it cost, and the first in the order of their names.
    failures: Mutex<BTreeMap<String, (u64, String)>>,
}

impl Debuginfod {
    /// There is none without `DEBUGINFOD_URLS`.
    pub fn from_environment() -> Option<Self> {
        let settings = Settings::from_environment()?;
        let servers =
            settings.urls.iter().map(|url| Server { url: url.clone(), outage: OnceLock::new() }).collect();
        Some(Self { settings, servers, agent: OnceLock::new(), failures: Mutex::default() })
    }

    /// Puts the server's file at `path`, if it is whole and right.
    fn ask(
        &self,
        server: &Server,
        resource: &str,
        path: &Path,
        is_right: &dyn Fn(&File) -> bool,
    ) -> Result<(), Failure> {
        if server.url.needs_signature {
            return Err(Failure::Refused(
                "it was not asked, as signatures (ima:enforcing) cannot be checked".into(),
            ));
        }
        let folder = path.parent().unwrap_or(path);
        let unwritable =
            |cause| Failure::Refused(format!("cannot write to {}: {cause}", printable_path(folder)));
        let (url, mut retries) =
            (format!("{}/buildid/{resource}", server.url.prefix), 0..self.settings.retries);
        let deadline = self.settings.most_time.and_then(|time| Instant::now().checked_add(time));
        while server.outage.get().is_none() {
            let file = fs::create_dir_all(folder)
                .and_then(|()| NamedTempFile::new_in(folder))
                .map_err(unwritable)?;
            let agent = self.agent.get_or_init(download::agent);
            match download(agent, &self.settings, &url, deadline, file.as_file()) {
                Ok(()) if is_right(file.as_file()) => {
                    return file.persist(path).map(drop).map_err(|it| unwritable(it.error));
                }
                Ok(()) => {
                    return Err(Failure::Refused("it sent another build, or not all of the file".into()));
                }
                Err(Failure::Broken(_) | Failure::Unreachable(_)) if retries.next().is_some() => {}
                Err(outage @ Failure::Unreachable(_)) => _ = server.outage.set(outage),
                Err(failure) => return Err(failure),
            }
        }
        server.outage.get().cloned().map_or(Ok(()), Err)
    }
}

impl FileServer for Debuginfod {
    fn fetch(
        &self,
        id: BuildId,
        artifact: Artifact,
        is_right: &dyn Fn(&File) -> bool,
    ) -> io::Result<PathBuf> {
        let resource = match artifact {
            Artifact::Executable => format!("{id}/executable"),
            Artifact::DebugInfo => format!("{id}/debuginfo"),
        };
        let path = self.settings.cache.join(&resource);
        // elfutils notes a miss by an empty file.
        let miss = path.metadata().ok().filter(|cached| cached.len() == 0);
        if miss
            .and_then(|miss| miss.modified().ok()?.elapsed().ok())
            .is_some_and(|age| age < self.settings.miss_time())
        {
            return Err(ErrorKind::NotFound.into());
        }
        if File::open(&path).is_ok_and(|cached| is_right(&cached)) {
            return Ok(path);
        }
        let mut answers = Vec::new();
        for server in &self.servers {
            match self.ask(server, &resource, &path, is_right) {
                Ok(()) => return Ok(path),
                Err(Failure::Absent) => {}
                Err(Failure::Refused(answer) | Failure::Broken(answer) | Failure::Unreachable(answer)) => {
                    // A URL can have a password before its host.
                    let host = server.url.prefix.rsplit('@').next().unwrap_or_default();
                    answers.push(format!("{host}: {answer}"));
                }
            }
        }
        if answers.is_empty() {
            // If the miss cannot be noted, the servers are only asked again.
            _ = fs::remove_file(&path);
            _ = File::create_new(&path);
            return Err(ErrorKind::NotFound.into());
        }
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        for answer in answers {
            let (count, first) = failures.entry(answer).or_insert((0, resource.clone()));
            (*count, *first) = (*count + 1, resource.as_str().min(first).to_owned());
        }
        Err(ErrorKind::Other.into())
    }

    fn warnings(&self) -> Vec<String> {
        let failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        let words = |(answer, (count, first)): (&String, &(u64, String))| {
            let (answer, files) = (printable(answer.as_bytes()), counted(*count, "file"));
            format!("debuginfod {answer}\n  {files} could not be fetched, such as {first}")
        };
        failures.iter().map(words).collect()
    }
}
