//! Perfetto's trace packets, with the field numbers of its `protos/perfetto/trace`.

use super::protobuf::Message;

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

    pub const ID: u64 = 1;
    pub const TEXT: u64 = 2;
}

mod track {
    pub const UUID: u64 = 1;
    pub const NAME: u64 = 2;
    pub const PROCESS: u64 = 3;
    pub const THREAD: u64 = 4;
    pub const PARENT_UUID: u64 = 5;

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

    pub const ANNOTATION_POINTER: u64 = 7;
    pub const ANNOTATION_NAME: u64 = 10;

    pub const BEGIN: u64 = 1;
    pub const END: u64 = 2;
    pub const INSTANT: u64 = 3;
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
}

const CATEGORIES: [(Category, &str); 4] = [
    (Category::Call, "call"),
    (Category::Resumed, "resumed"),
    (Category::Gap, "gap"),
    (Category::Error, "error"),
];

/// Stands for a name that has been written.
#[derive(Clone, Copy)]
pub struct Name(u64);

/// The uuid of a track. Zero is that of the trace as a whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct TrackId(u64);

impl TrackId {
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
        let mut packets = Self { sequence, message: Message(Vec::with_capacity(count * 32)), names: 0 };
        packets.packet(packet::STATE_CLEARED, |packet| {
            packet.message(packet::INTERNED_DATA, |data| {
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

    /// Drops the bytes. The sequence goes on.
    pub fn clear(&mut self) {
        self.message.0.clear();
    }

    pub fn name(&mut self, text: &str) -> Name {
        self.names += 1;
        let id = self.names;
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::INTERNED_DATA, |data| intern(data, interned::NAMES, id, text))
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
        self.descriptor(id.0, |track| {
            parent.into_iter().fold(track.text(track::NAME, name), |track, parent| {
                track.number(track::PARENT_UUID, parent.0)
            })
        })
    }

    #[inline(always)]
    pub fn begin(&mut self, track: TrackId, time: u64, name: Name, category: Category) {
        self.event(track, time, event::BEGIN, |event| {
            event.number(event::NAME_ID, name.0).number(event::CATEGORY_ID, category as u64)
        })
    }

    #[inline(always)]
    pub fn end(&mut self, track: TrackId, time: u64) {
        self.event(track, time, event::END, |event| event)
    }

    pub fn error(&mut self, track: TrackId, time: u64, text: &str, address: u64) {
        self.event(track, time, event::INSTANT, |event| {
            event.text(event::NAME, text).number(event::CATEGORY_ID, Category::Error as u64);
            event.message(event::ANNOTATION, |note| {
                note.text(event::ANNOTATION_NAME, "address").number(event::ANNOTATION_POINTER, address)
            })
        })
    }

    fn descriptor(&mut self, uuid: u64, fill: impl FnOnce(&mut Message) -> &mut Message) {
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)))
        })
    }

    #[inline(always)]
    fn event(
        &mut self,
        track: TrackId,
        time: u64,
        kind: u64,
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) {
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.number(packet::TIMESTAMP, time).message(packet::TRACK_EVENT, |event| {
                fill(event.number(event::TYPE, kind).number(event::TRACK_UUID, track.0))
            })
        })
    }

    #[inline(always)]
    fn packet(&mut self, flags: u64, fill: impl FnOnce(&mut Message) -> &mut Message) {
        self.message.message(TRACE_PACKET, |packet| {
            fill(packet).number(packet::SEQUENCE_ID, self.sequence).number(packet::SEQUENCE_FLAGS, flags)
        });
    }
}

fn intern<'a>(data: &'a mut Message, table: u64, id: u64, text: &str) -> &'a mut Message {
    data.message(table, |entry| entry.number(interned::ID, id).text(interned::TEXT, text))
}
