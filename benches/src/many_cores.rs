//! Estimates how fast a command would be on more cores than this machine has.
//!
//! It runs the command with that many workers, which share the cores there are, and takes the CPU time of the calling
//! thread and of the workers. Theirs includes what each must learn anew for its own caches. With a core for each, the
//! run would take between the longer of the two shares and their sum. Waits for locks, memory and disks are not seen.

use std::error::Error;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

/// With only a few workers, the calling thread is one of them, and its time would tell nothing.
const JOBS: [u32; 3] = [1, 16, 64];
const RUNS: usize = 3;
/// Linux's `USER_HZ`.
const TICK: f64 = 0.01;

/// The CPU seconds of all threads, and those of the calling one.
fn cpu_times(command: &mut Command) -> Result<(f64, f64), Box<dyn Error>> {
    let mut child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    let read = |name| fs::read_to_string(format!("/proc/{}/{name}", child.id()));
    // A process that has ended keeps its times until it is waited for.
    let all = loop {
        let status = read("stat")?;
        match status.rsplit_once(") ").unwrap_or_default().1.split(' ').collect::<Vec<_>>()[..] {
            ["Z", _, _, _, _, _, _, _, _, _, _, user, system, ..] => {
                break (user.parse::<f64>()? + system.parse::<f64>()?) * TICK;
            }
            _ => thread::sleep(Duration::from_millis(20)),
        }
    };
    let serial = read("schedstat")?.split(' ').next().unwrap_or_default().parse::<f64>()? / 1e9;
    let status = child.wait()?;
    if status.success() {
        Ok((all.max(serial), serial))
    } else {
        Err(format!("{command:?}: {status}").into())
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let [program, arguments @ ..] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: many-cores RPERF-DECODE COMMAND [OPTIONS]".into());
    };
    println!("{:>5}{:>9}{:>9}   times one core", "cores", "CPU, s", "serial");
    let mut alone = 0.0;
    for jobs in JOBS {
        let (mut all, mut serial) = (f64::MAX, 0.0);
        for _ in 0..RUNS {
            let times = cpu_times(Command::new(program).args(arguments).arg(format!("--jobs={jobs}")))?;
            (all, serial) = if times.0 < all { times } else { (all, serial) };
        }
        if jobs == 1 {
            alone = all;
            println!("{jobs:>5}{all:>9.2}");
            continue;
        }
        let (each, share) = ((all - serial) / f64::from(jobs), 100.0 * serial / all);
        let (least, most) = (alone / (serial + each), alone / serial.max(all / f64::from(jobs)));
        println!("{jobs:>5}{all:>9.2}{share:>8.1}%   {least:.1} to {most:.1}");
    }
    Ok(())
}
