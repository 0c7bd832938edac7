//! Joins the files of a `perf record --threads` folder into one run of records.
//!
//! `data` has the header and the records that perf makes up. Each `data.N` has the bare records of one ring
//! buffer, in a zstd stream of its own under `-z`. There are no rounds, so all records are sorted as one.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use rperf_files::MappedFile;

use super::expand::Expander;
use super::storage::Storage;
use crate::{ByteOrder, OpenCause, Warning};

/// The `data.N` files of a folder with their numbers, in order.
pub(super) struct ThreadFiles(Vec<(u32, PathBuf, Storage)>);

impl ThreadFiles {
    /// `None` if there are none.
    pub fn open(folder: &Path) -> Result<Option<Self>, OpenCause> {
        let mut files = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let number = path.file_name().and_then(|name| name.to_str()?.strip_prefix("data.")?.parse().ok());
            if let Some(number) = number.filter(|_| path.is_file()) {
                let named =
                    |cause: io::Error| io::Error::new(cause.kind(), format!("data.{number}: {cause}"));
                let records = File::open(&path).and_then(|file| MappedFile::new(&file)).map_err(named)?;
                files.push((number, path, Storage::Mapped(records)));
            }
        }
        files.sort_by_key(|&(number, ..)| number);
        files.dedup_by_key(|&mut (number, ..)| number);
        Ok((!files.is_empty()).then_some(Self(files)))
    }

    pub fn paths(&self) -> Vec<PathBuf> {
        self.0.iter().map(|(_, path, _)| path.clone()).collect()
    }

    /// The bytes before the first record of `main`, and then all records.
    pub fn join(
        &self,
        main: &Storage,
        data: Range<usize>,
        order: ByteOrder,
        warnings: &mut Vec<Warning>,
    ) -> Result<Storage, OpenCause> {
        let size = self.0.iter().map(|(.., file)| file.len() as u64).sum::<u64>() + main.len() as u64;
        let mut expander = Expander::new(&main[..data.start], size, order)?;
        warnings.extend(expander.append(main, data)?.map(Warning::BadRecord));
        let gap = (0..).zip(&self.0).find(|(expected, (number, ..))| expected != number);
        warnings.extend(gap.map(|(missing, _)| Warning::MissingThreadFile(missing)));
        for (number, _, file) in &self.0 {
            let damage = expander.append(file, 0..file.len())?;
            warnings.extend(damage.map(|damage| Warning::BadThreadFile(*number, damage)));
        }
        expander.finish()
    }
}
