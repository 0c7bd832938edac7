//! The whole callchain of one of a recording's own samples.

use rperf_flow::Address;
use rperf_machine::{Architecture, CpuMode, Image, Moment, Unwinder};
use rperf_perf_data::{Attr, BranchSampleType, Sample, SampleType};
use rperf_thread_stack::{CONTEXT_KERNEL, CONTEXT_USER};

use crate::merge::Recorded;
use crate::recording::Recording;

/// Callchain words from here up are no frames: they say whose frames follow.
const FIRST_MARKER: u64 = (-4095i64).cast_unsigned();
const HYPERVISOR: u64 = (-32i64).cast_unsigned();
const REGISTERS_64_BIT: u64 = 2;
// AArch64's registers, as the kernel numbers them.
const LINK: u32 = 30;
const STACK_POINTER: u32 = 31;
const PC: u32 = 32;

/// Adds to callchains the user frames of `--call-graph dwarf` and `lbr`. Keep one for each thread.
#[derive(Debug)]
pub struct Callchains<'a> {
    recording: &'a Recording,
    architecture: Option<Architecture>,
    unwinder: Option<Unwinder<'a>>,
    words: Vec<u64>,
}

impl<'a> Callchains<'a> {
    /// For the samples of `recording`.
    pub fn new(recording: &'a Recording) -> Self {
        let architecture = architecture(recording);
        let unwinder = architecture.map(|architecture| Unwinder::new(recording.machine(), architecture));
        Self { recording, architecture, unwinder, words: Vec::new() }
    }

    /// Whether stacks of the recording's architecture can be unwound.
    pub fn can_unwind(&self) -> bool {
        self.unwinder.is_some()
    }

    /// When a sample's callchain was taken, and so when its addresses are to be looked up. A deferred one is
    /// from the return to user space, by which time an exec has mapped the program that it points into.
    #[inline]
    pub fn moment(&self, recorded: &Recorded<'_>, sample: &Sample<'_>) -> Moment {
        let recording = self.recording;
        let deferred = || {
            let key = (recorded.id.tid.unwrap_or(-1), sample.deferred_cookie()?);
            let later = recording.perf_data()?.record_at(*recording.side_band.deferred_callchains.get(&key)?);
            Some(recording.timebase.moment_of(&later.ok()?))
        };
        deferred().unwrap_or(Moment::START).max(Moment(recorded.context.moment))
    }

    /// Addresses, innermost first, and perf's markers of the privilege level. `sample` is the body of `recorded`.
    ///
    /// As in perf, `max_frames` holds for the recorded frames and again for the unwound ones, and not for LBR.
    pub fn of(&mut self, recorded: &Recorded<'_>, sample: &Sample<'_>, max_frames: usize) -> &[u64] {
        let joined = recorded.stacks.callchain;
        let own = if joined.is_empty() { sample.callchain } else { joined.into() };
        self.words.clear();
        self.words.extend(own.iter());
        if own.len() > max_frames {
            let mut frames = (0..).zip(own.iter()).filter(|&(_, word)| word < FIRST_MARKER);
            self.words.truncate(frames.nth(max_frames).map_or(own.len(), |(index, _)| index));
        }
        let events = self.recording.perf_data().map(|data| data.events()).unwrap_or_default();
        let Some(attr) = events.get(recorded.id.event).map(|event| &event.attr) else { return &self.words };
        match self.words.iter().position(|&word| word == CONTEXT_USER).map(|marker| marker + 1) {
            Some(user) if attr.branch_sample_type.contains(BranchSampleType::CALL_STACK) => {
                // perf repeats a kernel's address here.
                let innermost = self.words.get(user).copied().unwrap_or(sample.ip);
                self.words.truncate(user);
                self.words.push(innermost);
                self.words.extend(sample.branch_stack.iter().map(|call| call.from));
            }
            Some(user) if self.architecture == Some(Architecture::AArch64) => {
                self.mend_frame_records(user, recorded, attr, sample);
            }
            // The user frames are there already, as after `perf inject --convert-callchain`.
            Some(user) if user < self.words.len() => {}
            _ => self.unwind(recorded, attr, sample, max_frames),
        }
        &self.words
    }

    /// The frames among such words, each with its privilege level. They end at a marker of any other level, or
    /// of a deferred part that never came.
    pub fn frames(words: &[u64]) -> impl Iterator<Item = (CpuMode, Address)> {
        Self::frames_of(words, None).map(|(mode, address, _)| (mode, address))
    }

    /// Those frames of a sample of `event`, and for each whether it is a caller's, which is to be looked up at its
    /// [call site](Recording::call_site). The first of each level is where the thread was stopped.
    #[inline]
    pub fn frames_of(words: &[u64], event: Option<&Attr>) -> impl Iterator<Item = (CpuMode, Address, bool)> {
        let frames = words.iter().scan((CpuMode::User, false), move |(mode, is_caller), &word| {
            *mode = match word {
                ..FIRST_MARKER => {
                    let is_next_a_caller = event.is_none_or(|attr| Self::has_return_addresses(attr, *mode));
                    return Some(Some((
                        *mode,
                        Address(word),
                        std::mem::replace(is_caller, is_next_a_caller),
                    )));
                }
                CONTEXT_USER => CpuMode::User,
                CONTEXT_KERNEL => CpuMode::Kernel,
                HYPERVISOR => CpuMode::Other,
                _ => return None,
            };
            *is_caller = false;
            Some(None)
        });
        frames.flatten()
    }

    /// Whether an event gives the callers of a privilege level by their return addresses. LBR gives the calls.
    #[inline]
    pub fn has_return_addresses(event: &Attr, mode: CpuMode) -> bool {
        mode != CpuMode::User || !event.branch_sample_type.contains(BranchSampleType::CALL_STACK)
    }

    fn unwind(&mut self, recorded: &Recorded<'_>, attr: &Attr, sample: &Sample<'_>, max_frames: usize) {
        let Some(unwinder) = &mut self.unwinder else { return };
        if attr.sample_type.contains(SampleType::STACK_USER) && sample.user_stack_used > 0 {
            let stack = sample.user_stack.get(..sample.user_stack_used as usize).unwrap_or_default();
            let (thread, at) = (recorded.context.thread, Moment(recorded.context.moment));
            let frames = unwinder.frames(thread, at, registers(attr, sample), stack);
            // Of a 32-bit program, only the place that it was at is known.
            let is_64_bit = sample.user_registers.abi & REGISTERS_64_BIT != 0;
            self.words.push(CONTEXT_USER);
            self.words.extend(
                frames.take(if is_64_bit { max_frames } else { max_frames.min(1) }).map(|frame| frame.0),
            );
        }
    }

    /// On AArch64, return addresses may be signed, and the innermost may still be in the link register.
    fn mend_frame_records(&mut self, user: usize, recorded: &Recorded<'_>, attr: &Attr, sample: &Sample<'_>) {
        let (thread, at) = (recorded.context.thread, self.moment(recorded, sample));
        let (Some(unwinder), [pc, callers @ ..]) = (&mut self.unwinder, &mut self.words[user..]) else {
            return;
        };
        for caller in callers.iter_mut().filter(|word| **word < FIRST_MARKER) {
            *caller = unwinder.without_signature(thread, at, Address(*caller)).0;
        }
        let link = registers(attr, sample).find(|&(number, _)| number == LINK);
        // With no stack to read, unwinding gets to a caller only if the link register holds its address.
        let known = [(PC, *pc), (STACK_POINTER, 0)];
        if let Some(caller) =
            link.and_then(|link| unwinder.frames(thread, at, known.into_iter().chain([link]), &[]).nth(1))
        {
            self.words.insert(user + 1, caller.0);
        }
    }
}

/// A recording that was killed or cut short names none, so then its binaries tell.
fn architecture(recording: &Recording) -> Option<Architecture> {
    let data = recording.perf_data()?;
    let stacks = SampleType::CALLCHAIN | SampleType::STACK_USER;
    match &data.features().arch {
        Some(name) => Architecture::from_name(name),
        None if data.events().iter().any(|event| event.attr.sample_type.intersects(stacks)) => recording
            .machine()
            .images()
            .iter()
            .filter(|image| !image.is_kernel())
            .find_map(Image::architecture),
        None => None,
    }
}

fn registers<'s>(attr: &Attr, sample: &Sample<'s>) -> impl Iterator<Item = (u32, u64)> + use<'s> {
    let mask = attr.sample_regs_user;
    (0..u64::BITS).filter(move |number| mask >> number & 1 != 0).zip(sample.user_registers.values.iter())
}
