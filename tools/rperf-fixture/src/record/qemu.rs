//! Runs a program under qemu-user, with a plugin that logs what it does.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::{env, fs, io};

use super::log::Log;
use crate::Error;

/// Where Debian installs AArch64's libraries on another machine.
const ARM_ROOT: &str = "/usr/aarch64-linux-gnu";

pub fn run(program: &Path, arguments: &[OsString], is_arm: bool, has_registers: bool) -> Result<Log, Error> {
    let scratch = tempfile::tempdir().map_err(Error::at(&env::temp_dir()))?;
    let (source, plugin) = (scratch.path().join("plugin.c"), scratch.path().join("plugin.so"));
    fs::write(&source, include_str!("plugin.c")).map_err(Error::at(&source))?;
    let mut cc = Command::new("cc");
    cc.args(["-O2", "-shared", "-fPIC"])
        .args(is_arm.then_some("-DAARCH64"))
        .args(has_registers.then_some("-DREGISTERS"))
        .arg("-o")
        .args([&plugin, &source]);
    let status = wait_for(&mut cc)?;
    if !status.success() {
        return Err(failure(&cc, status));
    }

    let mut qemu = Command::new(if is_arm { "qemu-aarch64" } else { "qemu-x86_64" });
    // The default CPU signs pointers, which is slow to emulate.
    qemu.args(is_arm.then_some(["-cpu", "cortex-a72"]).into_iter().flatten());
    if is_arm && env::var_os("QEMU_LD_PREFIX").is_none() {
        qemu.args(["-L", ARM_ROOT]);
    }
    let escaped = |path: &Path| path.to_string_lossy().replace(',', ",,");
    qemu.args(["-seed", "1", "-plugin", &format!("{},log={}", escaped(&plugin), escaped(scratch.path()))]);
    let status = wait_for(qemu.arg("-0").arg(program).arg(find(program)).args(arguments))?;
    if !Log::is_complete(scratch.path()) {
        return Err(failure(&qemu, status));
    }
    if !status.success() {
        eprintln!("{}: failed ({status}); what it ran is recorded", program.display());
    }
    Log::read(scratch.path(), is_arm, has_registers)
}

/// QEMU does not search the `PATH`.
fn find(program: &Path) -> PathBuf {
    let folders = env::var_os("PATH").filter(|_| program.components().count() == 1).unwrap_or_default();
    let found = env::split_paths(&folders).map(|folder| folder.join(program)).find(|path| path.is_file());
    found.unwrap_or_else(|| program.to_owned())
}

fn wait_for(command: &mut Command) -> Result<ExitStatus, Error> {
    command.status().map_err(Error::at(command.get_program().as_ref()))
}

fn failure(command: &Command, status: ExitStatus) -> Error {
    Error::at(command.get_program().as_ref())(io::Error::other(format!("failed ({status})")))
}
