//! Files from debuginfod. The server is this test's own, on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::mpsc::{self, Receiver};
use std::{fs, thread};

use crate::{PROGRAM, assert_holds, build, printed, run};

const ID: &str = "00112233445566778899aabbccddeeff00112233";

/// Serves `files` by their last name, and tells its URL and the paths that it is asked for.
fn serve(files: Vec<(&'static str, Vec<u8>)>) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (url, (sender, asked)) = (format!("http://{}/", listener.local_addr().unwrap()), mpsc::channel());
    thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let path = head.collect::<Vec<_>>()[0].split(' ').nth(1).unwrap().to_owned();
            let file = files.iter().find(|(name, _)| path == format!("/buildid/{ID}/{name}"));
            let (status, body) = file.map_or(("404 Not Found", &[][..]), |(_, body)| ("200 OK", body));
            sender.send(path).unwrap();
            write!(
                stream,
                "HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            )
            .unwrap();
            stream.write_all(body).unwrap();
        }
    });
    (url, asked)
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
        &["missing binary /bin/app", "searched debuginfod: cannot be read (invalid data)"],
    );
    assert_eq!(fs::read_dir(folder.path().join(".cache/debuginfod_client").join(ID)).unwrap().count(), 0);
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
