//! Perfetto's trace packets, with the field numbers of its `protos/perfetto/trace`.

use std::io::{self, Write};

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

pub struct Packets<W> {
    out: W,
    message: Message,
    names: u64,
}

impl<W: Write> Packets<W> {
    pub fn new(out: W) -> io::Result<Self> {
        let mut packets = Self { out, message: Message::default(), names: 0 };
        packets.packet(packet::STATE_CLEARED, |packet| {
            packet.message(packet::INTERNED_DATA, |data| {
                CATEGORIES
                    .iter()
                    .fold(data, |data, &(id, text)| intern(data, interned::CATEGORIES, id as u64, text))
            })
        })?;
        Ok(packets)
    }

    pub fn name(&mut self, text: &str) -> io::Result<Name> {
        self.names += 1;
        let id = self.names;
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::INTERNED_DATA, |data| intern(data, interned::NAMES, id, text))
        })?;
        Ok(Name(id))
    }

    pub fn process(&mut self, pid: u32, name: &str) -> io::Result<()> {
        self.descriptor(PROCESS_UUIDS + u64::from(pid), |track| {
            track.message(track::PROCESS, |process| {
                process.number(track::PID, pid.into()).text(track::PROCESS_NAME, name)
            })
        })
    }

    pub fn thread(&mut self, number: usize, pid: u32, tid: u32, name: &str) -> io::Result<()> {
        self.descriptor(uuid(number), |track| {
            track.message(track::THREAD, |thread| {
                thread
                    .number(track::PID, pid.into())
                    .number(track::TID, tid.into())
                    .text(track::THREAD_NAME, name)
            })
        })
    }

    /// Describes a track that is no thread.
    pub fn other_track(&mut self, number: usize, name: &str) -> io::Result<()> {
        self.descriptor(uuid(number), |track| track.text(track::NAME, name))
    }

    pub fn begin(&mut self, track: usize, time: u64, name: Name, category: Category) -> io::Result<()> {
        self.event(track, time, event::BEGIN, |event| {
            event.number(event::NAME_ID, name.0).number(event::CATEGORY_ID, category as u64)
        })
    }

    pub fn end(&mut self, track: usize, time: u64) -> io::Result<()> {
        self.event(track, time, event::END, |event| event)
    }

    pub fn error(&mut self, track: usize, time: u64, text: &str, address: u64) -> io::Result<()> {
        self.event(track, time, event::INSTANT, |event| {
            event.text(event::NAME, text).number(event::CATEGORY_ID, Category::Error as u64);
            event.message(event::ANNOTATION, |note| {
                note.text(event::ANNOTATION_NAME, "address").number(event::ANNOTATION_POINTER, address)
            })
        })
    }

    fn descriptor(&mut self, uuid: u64, fill: impl FnOnce(&mut Message) -> &mut Message) -> io::Result<()> {
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.message(packet::TRACK_DESCRIPTOR, |track| fill(track.number(track::UUID, uuid)))
        })
    }

    fn event(
        &mut self,
        track: usize,
        time: u64,
        kind: u64,
        fill: impl FnOnce(&mut Message) -> &mut Message,
    ) -> io::Result<()> {
        self.packet(packet::NEEDS_STATE, |packet| {
            packet.number(packet::TIMESTAMP, time).message(packet::TRACK_EVENT, |event| {
                fill(event.number(event::TYPE, kind).number(event::TRACK_UUID, uuid(track)))
            })
        })
    }

    fn packet(&mut self, flags: u64, fill: impl FnOnce(&mut Message) -> &mut Message) -> io::Result<()> {
        self.message.0.clear();
        self.message.message(TRACE_PACKET, |packet| {
            fill(packet).number(packet::SEQUENCE_ID, 1).number(packet::SEQUENCE_FLAGS, flags)
        });
        self.out.write_all(&self.message.0)
    }
}

/// Zero is the uuid of the trace as a whole.
fn uuid(track: usize) -> u64 {
    track as u64 + 1
}

fn intern<'a>(data: &'a mut Message, table: u64, id: u64, text: &str) -> &'a mut Message {
    data.message(table, |entry| entry.number(interned::ID, id).text(interned::TEXT, text))
}
