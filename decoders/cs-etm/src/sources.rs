//! Which CPU wrote the bytes with a trace id. The answer belongs to one recording, and to one sink in it.

use crate::{Cpu, MetadataError};

#[derive(Clone, Copy, Debug)]
struct Source {
    cpu: Cpu,
    /// Whether an AUX_OUTPUT_HW_ID record gave its id.
    is_assigned: bool,
    sink: Option<u32>,
}

/// The CPUs of one recording, by their trace ids.
#[derive(Clone, Debug)]
pub struct Sources(Vec<Source>);

impl Sources {
    /// With the ids that the metadata gives.
    pub fn new(cpus: &[Cpu]) -> Self {
        Self(cpus.iter().map(|&cpu| Source { cpu, is_assigned: false, sink: None }).collect())
    }

    /// Takes the word of an AUX_OUTPUT_HW_ID record of a CPU.
    ///
    /// # Errors
    /// If the word has a newer layout.
    pub fn assign(&mut self, cpu: u32, word: u64) -> Result<(), MetadataError> {
        let (major, minor) = (word >> 60, word >> 56 & 15);
        if major > 0 {
            return Err(MetadataError::HardwareId(major));
        }
        for source in self.0.iter_mut().filter(|source| source.cpu.number == cpu) {
            (source.cpu.trace_id, source.is_assigned) = (word as u8, true);
            source.sink = (minor > 0).then_some((word >> 8) as u32);
        }
        Ok(())
    }

    /// All CPUs.
    pub fn cpus(&self) -> impl Iterator<Item = &Cpu> {
        self.0.iter().map(|source| &source.cpu)
    }

    /// The writer of the bytes with `trace_id`, or of a buffer without frames, in a buffer that the CPU `owner`
    /// filled. CPUs that share a sink find their trace in each other's buffers.
    pub fn find(&self, owner: Option<u32>, trace_id: Option<u8>) -> Option<&Cpu> {
        let own = self.0.iter().find(|source| Some(source.cpu.number) == owner);
        let Some(trace_id) = trace_id else {
            return if owner.is_some() { own } else { self.0.first() }.map(|source| &source.cpu);
        };
        let sink = own.and_then(|own| own.sink);
        let fits = |source: &&Source| {
            source.cpu.trace_id == trace_id
                && sink.zip(source.sink).is_none_or(|(ours, theirs)| ours == theirs)
        };
        // Once the hardware gives ids, those of the metadata are only placeholders.
        let best = self
            .0
            .iter()
            .filter(fits)
            .min_by_key(|source| (!source.is_assigned, Some(source.cpu.number) != owner));
        best.map(|source| &source.cpu)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Etm4Registers, TraceUnit};

    fn sources() -> Sources {
        let unit = TraceUnit::etm4(Etm4Registers::ETM4);
        let cpu = |number| Cpu { number, unit, trace_id: 0x10 + 2 * number as u8, has_kernel_clock: false };
        Sources::new(&[0, 1, 2].map(cpu))
    }

    fn writer(sources: &Sources, owner: u32, trace_id: u8) -> Option<u32> {
        sources.find(Some(owner), Some(trace_id)).map(|cpu| cpu.number)
    }

    #[test]
    fn cs12_a_hardware_id_replaces_that_of_the_metadata() {
        let mut sources = sources();
        sources.assign(0, 0x02).unwrap();
        sources.assign(1, 0x14).unwrap();
        assert_eq!([0x02, 0x10, 0x14].map(|id| writer(&sources, 2, id)), [Some(0), None, Some(1)]);
        assert_eq!(sources.assign(0, 1 << 60), Err(MetadataError::HardwareId(1)));
    }

    #[test]
    fn cs13_one_id_in_two_sinks_is_no_clash() {
        let mut sources = sources();
        for (cpu, sink, id) in [(0, 0xaaaa_0001, 1), (1, 0xbbbb_0001, 1), (2, 0xbbbb_0001, 2)] {
            sources.assign(cpu, 1 << 56 | sink << 8 | id).unwrap();
        }
        assert_eq!([0, 1, 2].map(|owner| writer(&sources, owner, 1)), [Some(0), Some(1), Some(1)]);
        assert_eq!([0, 1].map(|owner| writer(&sources, owner, 2)), [None, Some(2)]);
    }

    #[test]
    fn a_buffer_without_frames_is_its_owners() {
        assert_eq!(
            [1, 7].map(|owner| sources().find(Some(owner), None).map(|cpu| cpu.number)),
            [Some(1), None]
        );
    }
}
