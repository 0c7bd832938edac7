//! Real stacks of this machine, against what the program itself saw.

use std::process::Command;

use rperf_flow::{Address, FileOffset};
use rperf_machine::{Architecture, CpuMode, Machine, Mapping, Moment, Unwinder, When};

use crate::{Random, Root, builder, mapping};

const NOW: Moment = Moment(2);

/// What `witness.cpp` wrote at one place.
struct Stop {
    registers: Vec<u64>,
    stack: Vec<u8>,
    code: Vec<u8>,
    /// The address to which signal handlers return, the place itself, and its return addresses.
    frames: Vec<u64>,
}

impl Stop {
    fn unwind(&self, machine: &Machine, unwinder: &mut Unwinder<'_>) -> Vec<u64> {
        let registers = (0..).zip(self.registers.iter().copied());
        unwinder.frames(machine.thread(1, NOW), NOW, registers, &self.stack).map(|frame| frame.0).collect()
    }

    /// Only a call leaves an address that lies after its instruction.
    fn expected(&self) -> Vec<u64> {
        let is_call = |pair: &[u64]| !pair.contains(&self.frames[0]);
        self.frames.windows(2).map(|pair| pair[1] - u64::from(is_call(pair))).collect()
    }
}

/// Builds and runs a C++ program that writes its mappings to standard error. Gives those, and its output.
pub fn run(root: &Root, source: &[u8], options: &str) -> (Machine, Vec<u8>) {
    let (source, program) = (root.write("witness.cpp", source), root.path("witness"));
    let mut compiler = Command::new("c++");
    assert!(
        compiler.args(options.split(' ')).arg(source).arg("-o").arg(&program).status().unwrap().success()
    );
    let output = Command::new(program).output().unwrap();
    assert!(output.status.success());

    let mut builder = builder();
    for line in String::from_utf8(output.stderr).unwrap().lines() {
        let fields: Vec<_> = line.splitn(6, ' ').collect();
        let number = |text| u64::from_str_radix(text, 16).unwrap();
        let (start, end) =
            fields[0].split_once('-').map(|(start, end)| (number(start), number(end))).unwrap();
        if fields[1].contains('x') {
            let offset = FileOffset(number(fields[2]));
            let mapping = Mapping { offset, ..mapping(fields[5].trim(), start, end - start) };
            builder.map(Moment(1), 1, 1, CpuMode::User, &mapping);
        }
    }
    (builder.finish(), output.stdout)
}

fn witness(root: &Root, options: &str) -> (Machine, Vec<Stop>) {
    let (machine, output) = run(root, include_bytes!("witness.cpp"), options);
    let mut rest = &output[..];
    let mut list = || {
        let count = u64::from_le_bytes(rest.split_off(..8)?.try_into().unwrap());
        rest.split_off(..8 * count as usize).map(<[u8]>::to_vec)
    };
    let words = |bytes: Vec<u8>| bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
    let stop =
        || Some(Stop { registers: words(list()?), stack: list()?, code: list()?, frames: words(list()?) });
    (machine, std::iter::from_fn(stop).collect())
}

#[test]
#[cfg(any(target_arch = "x86_64", all(target_arch = "aarch64", target_endian = "little")))]
fn frames_and_code_are_those_that_the_program_saw() {
    let architecture = Architecture::from_name(std::env::consts::ARCH).unwrap();
    for options in ["-O2 -fomit-frame-pointer -fPIE -pie -Wl,-z,lazy", "-O0 -no-pie -Wl,-z,lazy"] {
        let root = Root::new();
        let (machine, mut stops) = witness(&root, options);
        let mut unwinder = Unwinder::new(&machine, architecture);
        assert!(stops.len() >= 4);
        for stop in &stops {
            assert_eq!(stop.unwind(&machine, &mut unwinder), stop.expected(), "{options}");

            let pc = Address(stop.frames[1]);
            let id = machine.find_map(machine.thread(1, NOW), CpuMode::User, pc, When::Exactly(NOW)).unwrap();
            let (map, file) = (machine.map(id), machine.image(machine.map(id).image).bytes().unwrap());
            assert_eq!(machine.code(id).unwrap()[pc.since(map.start) as usize..][..8], stop.code);
            assert_eq!(file[map.file_offset(pc).0 as usize..][..8], stop.code);
        }

        // A copy that is too short gives the first frames, and a damaged one ends too.
        let (stop, mut random) = (&mut stops[0], Random(1));
        while stop.stack.len() > 64 {
            stop.stack.truncate(stop.stack.len() - 61);
            assert!(stop.expected().starts_with(&stop.unwind(&machine, &mut unwinder)));
        }
        for _ in 0..200 {
            let stop = &mut stops[1];
            let known = [&stop.registers[..], &stop.frames[..], &[0, u64::MAX]].concat();
            let at = 8 * random.below(stop.stack.len() as u64 / 8) as usize;
            stop.stack[at..][..8]
                .copy_from_slice(&known[random.below(known.len() as u64) as usize].to_le_bytes());
            assert!(stop.unwind(&machine, &mut unwinder).len() <= stop.stack.len());
        }
    }
}
