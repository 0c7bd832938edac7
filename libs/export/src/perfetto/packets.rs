//! Perfetto's trace packets, with the field numbers of its `protos/perfetto/trace`.

use std::io::{self, Write};

use super::protobuf::{Fields, Message, Short};

const TRACE_PACKET: u64 = 1;

mod packet {
    pub const TIMESTAMP: u64 = 8;
    pub const SEQUENCE_ID: u64 = 10;
    pub const TRACK_EVENT: u64 = 11;
    pub const INTERNED_DATA: u64 = 12;
    pub const SEQUENCE_FLAGS: u64 = 13;
    pub const TRACK_DESCRIPTOR: u64 = 60;

    pub const STATE_CLEARED: u64 = 1;
    pub const NEEDS_STATE: u64 = 2;
}

mod interned {
    pub const CATEGORIES: u64 = 1;
    pub const NAMES: u64 = 2;
    pub const ANNOTATION_NAMES: u64 = 3;
    pub const ANNOTATION_VALUES: u64 = 29;

    pub const ID: u64 = 1;
    pub const TEXT: u64 = 2;
}

mod track {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PROCESS: u64 = 3;
    pub const THREAD: u64 = 4;
    pub const PARENT_UUID: u64 = 5;
    pub const COUNTER: u64 = 8;

    pub const PID: u64 = 1;
    pub const TID: u64 = 2;
    pub const THREAD_NAME: u64 = 5;
    pub const PROCESS_NAME: u64 = 6;
}

mod event {
    pub const CATEGORY_ID: u64 = 3;
    pub const ANNOTATION: u64 = 4;
    pub const TYPE: u64 = 9;
    pub const NAME_ID: u64 = 10;
    pub const TRACK_UUID: u64 = 11;
    pub const NAME: u64 = 23;
    pub const DOUBLE_COUNTER_VALUE: u64 = 44;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
    pub const COUNTER: u64 = 4;
}

mod annotation {
    pub const NAME_ID: u64 = 1;
    pub const NUMBER: u64 = 3;
    pub const TEXT: u64 = 6;
    pub const POINTER: u64 = 7;
    pub const TEXT_ID: u64 = 17;
}

/// Keeps the uuids of processes apart from those of tracks.
const PROCESS_UUIDS: u64 = 1 << 40;

/// What kind of thing a slice is. A query can select by it.
#[derive(Clone, Copy)]
pub enum Category {
    Call = 1,
    Resumed,
    Gap,
    Error,
    Inlined,
    OffCpu,
    Running,
    Sample,
    Write,
}

const CATEGORIES: [(Category, &str); 9] = [
    (Category::Call, "call"),
    (Category::Resumed, "resumed"),
    (Category::Gap, "gap"),
    (Category::Error, "error"),
    (Category::Inlined, "inlined"),
    (Category::OffCpu, "off_cpu"),
    (Category::Running, "running"),
    (Category::Sample, "sample"),
    (Category::Write, "ptwrite"),
];

/// An argument of an instant.
#[derive(Clone, Copy)]
pub enum Note<'a> {
    Address(u64),
    Value(u64),
    Place(&'a str),
    Values(&'a str),
}

/// The arguments of a call's slice.
#[derive(Clone, Copy)]
pub struct CallNotes {
    pub instructions: u64,
    pub cycles: Option<u64>,
    pub call_site: Option<Name>,
}

/// The names of both, from id 1 on.
const NOTES: [&str; 7] = ["instructions", "cycles", "call_site", "address", "value", "place", "values"];

impl Note<'_> {
    fn write(self, note: &mut Message) -> &mut Message {
        use annotation::{NAME_ID, NUMBER, POINTER, TEXT};
        match self {
            Self::Address(address) => note.number(NAME_ID, 4).number(POINTER, address),
            Self::Value(value) => note.number(NAME_ID, 5).number(NUMBER, value),
            Self::Place(text) => note.number(NAME_ID, 6).text(TEXT, text),
            Self::Values(text) => note.number(NAME_ID, 7).text(TEXT, text),
        }
    }
}

impl CallNotes {
    #[inline(always)]
    fn write<F: Fields>(self, event: &mut F) -> &mut F {
        use annotation::{NUMBER, TEXT_ID};
        #[inline(always)]
        fn note<F: Fields>(event: &mut F, id: u64, field: u64, value: Option<u64>) -> &mut F {
            let Some(value) = value else { return event };
            event.message(
                event::ANNOTATION,
                #[inline(always)]
                |note| note.number(annotation::NAME_ID, id).number(field, value),
            )
        }
        let event = note(note(event, 1, NUMBER, Some(self.instructions)), 2, NUMBER, self.cycles);
        note(event, 3, TEXT_ID, self.call_site.map(|name| name.0))
    }
}

/// Stands for a name that has been written.
#[derive(Clone, Copy)]
pub struct Name(u64);

/// The uuid of a track. Zero is that of the trace as a whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackId(u64);

impl TrackId {
    pub const OTHER_SAMPLES: Self = Self(1 << 60);

    pub fn cpu(cpu: i32) -> Self {
        Self(2 << 60 | u64::from(cpu.unsigned_abs()))
    }

    pub fn frequency(stream: usize) -> Self {
        Self(3 << 60 | stream as u64)
    }

    pub fn ipc(stack: usize) -> Self {
        Self(4 << 60 | stack as u64)
    }

    /// The track of a stack, or one of those for its deeper calls.
    #[inline]
    pub fn new(stack: usize, tier: usize) -> Self {
        Self(stack as u64 + 1 + tier as u64 * 2 * PROCESS_UUIDS)
    }
}

/// Packets of one sequence, which starts with no names.
pub struct Packets {
    sequence: u64,
    message: Message,
    names: u64,
}

impl Packets {
    /// With room for about `count` slices' begins and ends.
    pub fn new(sequence: u64, count: usize) -> Self {
        let mut packets = Self { sequence, message: Message(Vec::with_capacity(count * 40)), names: 0 };
        packets.packet(packet::STATE_CLEARED, |packet| {
            packet.message(packet::INTERNED_DATA, |data| {
                NOTES
                    .iter()
                    .zip(1..)
                    .for_each(|(text, id)| _ = intern(data, interned::ANNOTATION_NAMES, id, text));
                CATEGORIES
                    .iter()
                    .fold(data, |data, &(id, text)| intern(data, interned::CATEGORIES, id as u64, text))
            })
        });
        packets
    }

    pub fn bytes(&self) -> &[u8] {
        &self.message.0
    }

    /// Writes the bytes, and drops them. The sequence goes on.
    pub fn drain(&mut self, out: &mut impl Write) -> io::Result<()> {
        out.write_all(self.message.0.drain(..).as_slice())
    }

    pub fn name(&mut self, text: &str) -> Name {
        self.intern(interned::NAMES, text)
    }

    pub fn call_site(&mut self, text: &str) -> Name {
        self.intern(interned::ANNOTATION_VALUES, text)
    }

    fn intern(&mut self, table: u64, text: &str) -> Name {
        self.names += 1;
        let id = self.names;
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::INTERNED_DATA, |data| intern(data, table, id, text))
        });
        Name(id)
    }

    pub fn process(&mut self, pid: u32, name: &str) {
        self.descriptor(PROCESS_UUIDS + u64::from(pid), |track| {
            track.message(track::PROCESS, |process| {
                process.number(track::PID, pid.into()).text(track::PROCESS_NAME, name)
            })
        })
    }

    pub fn thread(&mut self, id: TrackId, pid: u32, tid: u32, name: &str) {
        self.descriptor(id.0, |track| {
            track.message(track::THREAD, |thread| {
                thread
                    .number(track::PID, pid.into())
                    .number(track::TID, tid.into())
                    .text(track::THREAD_NAME, name)
            })
        })
    }

    /// Describes a track that is no thread.
    pub fn other_track(&mut self, id: TrackId, parent: Option<TrackId>, name: &str) {
        self.descriptor(id.0, |track| named(track, parent, name))
    }

    pub fn counter_track(&mut self, id: TrackId, parent: Option<TrackId>, name: &str) {
        self.descriptor(id.0, |track| named(track, parent, name).message(track::COUNTER, |counter| counter))
    }

    #[inline(always)]
    pub fn begin(&mut self, track: TrackId, time: u64, name: Name, category: Category) {
        self.short_event(
            track,
            time,
            event::BEGIN,
            #[inline(always)]
            |event| event.number(event::NAME_ID, name.0).number(event::CATEGORY_ID, category as u64),
        )
    }

    /// For a name that is too rare to be written once for all.
    pub fn begin_named(&mut self, track: TrackId, time: u64, name: &str, category: Category) {
        self.event(track, time, event::BEGIN, |event| {
            event.text(event::NAME, name).number(event::CATEGORY_ID, category as u64)
        })
    }

    #[inline(always)]
    pub fn end_call(&mut self, track: TrackId, time: u64, notes: CallNotes) {
        self.short_event(
            track,
            time,
            event::END,
            #[inline(always)]
            |event| notes.write(event),
        )
    }

    pub fn end(&mut self, track: TrackId, time: u64) {
        self.event(track, time, event::END, |event| event)
    }

    pub fn instant(&mut self, track: TrackId, time: u64, name: &str, category: Category, notes: &[Note<'_>]) {
        self.event(track, time, event::INSTANT, |event| {
            notes
                .iter()
                .fold(event.text(event::NAME, name).number(event::CATEGORY_ID, category as u64), annotated)
        })
    }

    pub fn count(&mut self, track: TrackId, time: u64, value: f64) {
        self.event(track, time, event::COUNTER, |event| event.double(event::DOUBLE_COUNTER_VALUE, value))
    }

    fn descriptor(&mut self, uuid: u64, fill: impl FnOnce(&mut Message) -> &mut Message) {
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)))
        })
    }

    #[inline(always)]
    fn head(&self, track: TrackId, time: u64, kind: u64) -> EventHead {
        EventHead { sequence: self.sequence, track, time, kind }
    }

    fn event(
        &mut self,
        track: TrackId,
        time: u64,
        kind: u64,
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) {
        self.head(track, time, kind).write(&mut self.message, fill)
    }

    /// An event that takes less than 128 bytes.
    #[inline(always)]
    fn short_event(
        &mut self,
        track: TrackId,
        time: u64,
        kind: u64,
        fill: impl for<'a, 'b> FnOnce(&'a mut Short<'b>) -> &'a mut Short<'b>,
    ) {
        let head = self.head(track, time, kind);
        self.message.short(
            #[inline(always)]
            |short| head.write(short, fill),
        )
    }

    fn packet(&mut self, flags: u64, fill: impl FnOnce(&mut Message) -> &mut Message) {
        write_packet(&mut self.message, self.sequence, flags, fill)
    }
}

/// What each event has.
#[derive(Clone, Copy)]
struct EventHead {
    sequence: u64,
    track: TrackId,
    time: u64,
    kind: u64,
}

impl EventHead {
    #[inline(always)]
    fn write<F: Fields>(self, out: &mut F, fill: impl FnOnce(&mut F) -> &mut F) {
        write_packet(
            out,
            self.sequence,
            packet::NEEDS_STATE,
            #[inline(always)]
            |packet| {
                packet.number(packet::TIMESTAMP, self.time).message(
                    packet::TRACK_EVENT,
                    #[inline(always)]
                    |event| {
                        fill(event.number(event::TYPE, self.kind).number(event::TRACK_UUID, self.track.0))
                    },
                )
            },
        )
    }
}

#[inline(always)]
fn write_packet<F: Fields>(out: &mut F, sequence: u64, flags: u64, fill: impl FnOnce(&mut F) -> &mut F) {
    out.message(
        TRACE_PACKET,
        #[inline(always)]
        |packet| fill(packet).number(packet::SEQUENCE_ID, sequence).number(packet::SEQUENCE_FLAGS, flags),
    );
}

fn intern<'a>(data: &'a mut Message, table: u64, id: u64, text: &str) -> &'a mut Message {
    data.message(table, |entry| entry.number(interned::ID, id).text(interned::TEXT, text))
}

fn named<'a>(track: &'a mut Message, parent: Option<TrackId>, name: &str) -> &'a mut Message {
    parent
        .into_iter()
        .fold(track.text(track::NAME, name), |track, parent| track.number(track::PARENT_UUID, parent.0))
}

fn annotated<'a>(event: &'a mut Message, note: &Note<'_>) -> &'a mut Message {
    event.message(event::ANNOTATION, |inner| note.write(inner))
}
