//! Files from debuginfod. The server is this test's own, on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use crate::{PROGRAM, assert_holds, build, printed, run};

const ID: &str = "00112233445566778899aabbccddeeff00112233";

/// Gives each request's head to `answer`, with its number from 0. It tells its URL and the paths that it is asked for.
fn serve_with(answer: impl Fn(usize, &[String]) -> Vec<u8> + Send + 'static) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, asked)) = (format!("http://{}/", listener.local_addr().unwrap()), mpsc::channel());
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            _ = sender.send(head[0].split(' ').nth(1).unwrap().to_owned());
            _ = stream.write_all(&answer(number, &head));
        }
    });
    (url, asked)
}

/// The end of the connection ends the body.
fn response(status: &str, announced: usize, body: &[u8]) -> Vec<u8> {
    [format!("HTTP/1.0 {status}\r\nX-DEBUGINFOD-SIZE: {announced}\r\n\r\n").as_bytes(), body].concat()
}

/// Serves `files` by their last name.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> (String, Receiver<String>) {
    serve_with(move |_, head| {
        match files.iter().find(|(name, _)| head[0].contains(&format!("/buildid/{ID}/{name} "))) {
            Some((_, body)) => response("200 OK", body.len(), body),
            None => response("404 Not Found", 0, b""),
        }
    })
}

/// It inherits no variable, so no proxy or other server is ever asked.
fn script(folder: &Path, url: &str, fields: &str) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(["script", "--symfs", "root", "--itrace=i1i", "-F", fields]).current_dir(folder);
    command.env_clear().env("HOME", folder).env("DEBUGINFOD_URLS", url);
    command
}

fn recording(file: &str) -> tempfile::TempDir {
    build(&format!(
        "[image /bin/app at=0x500000 file={file} build-id={ID}]
         main: syscall
         [intel-pt]
         psb; tsc 1000; psbend; pge main; pgd"
    ))
}

fn binary(file: &str) -> Vec<u8> {
    fs::read(recording(file).path().join("root/bin/app")).unwrap()
}

#[test]
fn a_missing_binary_is_fetched_once_from_the_server_that_has_it() {
    let (folder, (empty, _asked_in_vain)) = (recording("missing"), serve(Vec::new()));
    let (full, asked) = serve(vec![("executable", binary("root"))]);
    for _ in 0..2 {
        assert_eq!(
            printed(&mut script(folder.path(), &format!("{empty} {full}"), "ip,sym")).trim(),
            "500000 main"
        );
    }
    assert_eq!(asked.try_iter().collect::<Vec<_>>(), [format!("/buildid/{ID}/executable")]);
}

#[test]
fn another_build_is_refused_and_not_kept() {
    let (folder, (url, _asked)) = (recording("missing"), serve(vec![("executable", binary("wrong-id"))]));
    let run = run(&mut script(folder.path(), &url, "ip"));
    assert_holds(
        &run.stderr,
        &["missing binary /bin/app", "searched debuginfod: the download failed", "it sent another build"],
    );
    assert_eq!(fs::read_dir(folder.path().join(".cache/debuginfod_client").join(ID)).unwrap().count(), 0);
}

fn cached(folder: &tempfile::TempDir) -> std::path::PathBuf {
    folder.path().join(".cache/debuginfod_client").join(ID).join("executable")
}

#[test]
fn a_failed_request_is_made_again_and_then_told() {
    let file = binary("root");
    for (failure, words) in [
        (Vec::new(), "debuginfod http://127.0.0.1"),
        (response("503 Service Unavailable", 0, b""), "it answered 503 Service Unavailable"),
        (response("200 OK", file.len(), &file[..100]), "it sent 100 bytes of"),
    ] {
        let (folder, whole) = (recording("missing"), response("200 OK", file.len(), &file));
        let (url, asked) =
            serve_with(move |number, _| if number < 5 { failure.clone() } else { whole.clone() });
        assert_holds(
            &run(&mut script(folder.path(), &url, "ip")).stderr,
            &[words, "1 file could not be fetched"],
        );
        assert_eq!((asked.try_iter().count(), cached(&folder).exists()), (3, false));
        assert_eq!(printed(&mut script(folder.path(), &url, "ip")).trim(), "500000");
    }
}

#[test]
fn a_miss_is_remembered_for_as_long_as_the_cache_says() {
    let (folder, (url, asked)) = (recording("missing"), serve(Vec::new()));
    let requests = || (run(&mut script(folder.path(), &url, "ip")), asked.try_iter().count()).1;
    assert_eq!([requests(), requests()], [1, 0]);
    fs::write(folder.path().join(".cache/debuginfod_client/cache_miss_s"), "0\n").unwrap();
    assert_eq!(requests(), 1);
}

#[test]
fn a_cut_file_in_the_cache_is_fetched_again() {
    let (folder, (url, _asked)) = (recording("missing"), serve(vec![("executable", binary("root"))]));
    fs::create_dir_all(cached(&folder).parent().unwrap()).unwrap();
    fs::write(cached(&folder), &binary("root")[..0x1000]).unwrap();
    assert_eq!(printed(&mut script(folder.path(), &url, "ip,sym")).trim(), "500000 main");
}

#[test]
fn the_variables_are_those_of_elfutils() {
    let file = binary("root");
    let (url, _asked) =
        serve_with(move |_, head| match head.iter().any(|line| line.eq_ignore_ascii_case("x-token: yes")) {
            true => response("200 OK", file.len(), &file),
            false => response("401 Unauthorized", 0, b""),
        });
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent_url = silent.local_addr().unwrap().to_string();
    for (urls, variable, complaint) in [
        (url.replace("http://", ""), ("DEBUGINFOD_RETRY_LIMIT", "0"), ""),
        (format!("ima:enforcing ima:ignore {url}"), ("DEBUGINFOD_MAXSIZE", "0"), ""),
        ("file://tree".into(), ("DEBUGINFOD_MAXSIZE", "0"), ""),
        (format!("ima:enforcing {url}"), ("DEBUGINFOD_MAXSIZE", "0"), "signatures"),
        (url.clone(), ("DEBUGINFOD_MAXSIZE", "100"), "more than 100 bytes"),
        (url.clone(), ("DEBUGINFOD_HEADERS_FILE", ""), "it answered 401 Unauthorized"),
        (silent_url.clone(), ("DEBUGINFOD_TIMEOUT", "1"), "within DEBUGINFOD_TIMEOUT"),
        (silent_url, ("DEBUGINFOD_MAXTIME", "1"), "longer than DEBUGINFOD_MAXTIME"),
    ] {
        let folder = recording("missing");
        let in_tree = folder.path().join("tree/buildid").join(ID);
        fs::create_dir_all(&in_tree)
            .and_then(|()| fs::write(in_tree.join("executable"), binary("root")))
            .unwrap();
        fs::write(folder.path().join("headers"), "\r\nX-Token: yes\r\n").unwrap();
        let mut command = script(folder.path(), &urls, "ip");
        let run = run(command.envs([
            ("DEBUGINFOD_HEADERS_FILE", "headers"),
            ("DEBUGINFOD_RETRY_LIMIT", "0"),
            variable,
        ]));
        assert_holds(&run.stderr, &[complaint]);
        assert_eq!(cached(&folder).exists(), complaint.is_empty(), "{urls} {variable:?}: {}", run.stderr);
    }
}

#[test]
fn debug_information_is_fetched_only_when_a_field_needs_it() {
    let folder = recording("root");
    fs::write(folder.path().join("app.cpp"), "\nvoid start() {}").unwrap();
    let options = format!("-g -static -nostdlib -Wl,-Ttext=0x500000,-e,0,--build-id=0x{ID} app.cpp -o debug");
    assert!(
        Command::new("c++").args(options.split(' ')).current_dir(folder.path()).status().unwrap().success()
    );
    let (url, asked) = serve(vec![("debuginfo", fs::read(folder.path().join("debug")).unwrap())]);

    printed(&mut script(folder.path(), &url, "ip,sym"));
    assert_holds(&printed(&mut script(folder.path(), "", "ip,srcline")), &["app[500000]"]);
    assert_eq!(asked.try_iter().count(), 0);
    assert_holds(&printed(&mut script(folder.path(), &url, "ip,srcline")), &["app.cpp:2"]);
}
