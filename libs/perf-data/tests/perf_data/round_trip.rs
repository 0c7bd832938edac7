//! What the writer is given, the reader gives back.

use std::io::Cursor;

use proptest::prelude::*;
use rperf_perf_data::{Body, Header, PerfData, Writer};

use crate::generate::{recipes, seeded};

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_written_recording_reads_back(recipe in recipes()) {
        let file = PerfData::from_bytes("written", recipe.write()).unwrap();
        prop_assert_eq!(file.warnings(), &[]);
        prop_assert_eq!(file.events(), &recipe.header.events);
        prop_assert_eq!(file.features(), &recipe.header.features);
        let mut found = Vec::new();
        for record in file.records().map(Result::unwrap) {
            let (id, body) = (record.sample_id().unwrap(), record.parse().unwrap());
            prop_assert_eq!(record.time(), id.time);
            // These two kinds make up a pipe's header.
            if !matches!(body, Body::Other | Body::BuildId(_)) {
                found.push((id, body));
            }
        }
        prop_assert_eq!(found, recipe.records().collect::<Vec<_>>());
    }

    #[test]
    fn raw_records_and_features_copy_a_file_exactly(mut recipe in recipes()) {
        recipe.is_pipe = false;
        let file = PerfData::from_bytes("written", recipe.write()).unwrap();
        let header = Header {
            byte_order: file.byte_order(),
            events: file.events().to_vec(),
            raw_features: file.raw_features().map(|(feature, bytes)| (feature, bytes.to_vec())).collect(),
            ..Header::default()
        };
        let mut writer = Writer::file(Cursor::new(Vec::new()), &header).unwrap();
        for record in file.records() {
            writer.copy(&record.unwrap()).unwrap();
        }
        prop_assert_eq!(writer.finish().unwrap().into_inner(), recipe.write());
    }
}
