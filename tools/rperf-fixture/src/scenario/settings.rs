//! The `[recording]` section.

use rperf_perf_data::{ByteOrder, RecordType};

use super::words::{Cause, Words};
use super::{Fault, Section};
use crate::recording::{BuildIds, Settings};

const MAX_VARIANTS: usize = 64;

/// One way to make the recording.
#[derive(Clone, Debug, Default)]
pub struct Variant {
    /// The alternatives that were chosen, for messages.
    pub choices: Vec<String>,
    pub settings: Settings,
}

/// Every combination of the alternatives that `|` separates.
pub fn variants(sections: &[&Section]) -> Result<Vec<Variant>, Fault> {
    let mut variants = vec![Variant::default()];
    for section in sections {
        section.read_header(|_| Ok(()))?;
        for line in &section.lines {
            variants = line.read(|text| multiply(&variants, text))?;
        }
    }
    Ok(variants)
}

fn multiply(variants: &[Variant], line: &str) -> Result<Vec<Variant>, Cause> {
    let (name, values) = line.split_once(char::is_whitespace).unwrap_or((line, ""));
    let values: Vec<_> = values.split('|').map(str::trim).collect();
    if variants.len() * values.len() > MAX_VARIANTS {
        return Err(format!("more than {MAX_VARIANTS} combinations of settings"));
    }
    let mut product = Vec::new();
    for variant in variants {
        for value in &values {
            let (mut variant, mut words) = (variant.clone(), Words::new(value));
            set(&mut variant.settings, &name.to_ascii_lowercase(), &mut words)?;
            words.finish()?;
            variant.choices.extend((values.len() > 1).then(|| format!("{name} {value}")));
            product.push(variant);
        }
    }
    Ok(product)
}

fn set(settings: &mut Settings, name: &str, words: &mut Words) -> Result<(), Cause> {
    match name {
        "timed" => settings.is_timed = Some(words.switch()?),
        "snapshot" => settings.is_snapshot = words.switch()?,
        "kernel" => settings.traces_kernel = words.switch()?,
        "pipe" => settings.is_pipe = words.switch()?,
        "byte-order" => {
            settings.byte_order = words.choice(&[("little", ByteOrder::Little), ("big", ByteOrder::Big)])?
        }
        "long-size" => settings.long_size = words.choice(&[("8", 8), ("4", 4)])?,
        "cpu-model" => settings.cpu_model = (words.number("a family")?, words.number("a model")?),
        "address-filter" => settings.address_filter = words.rest(Ok)?.join(" "),
        "attr-size" => {
            settings.attr_size = words.number("a size")?;
            if settings.attr_size < 64 || !settings.attr_size.is_multiple_of(8) {
                return Err("an attr's size is a multiple of 8, from 64 on".to_owned());
            }
        }
        "clock" => {
            settings.clock.mult = words.number_option("mult")?.unwrap_or(1);
            settings.clock.shift = words.number_option("shift")?.unwrap_or(0);
            settings.clock.zero = words.number_option("zero")?.unwrap_or(0);
            if settings.clock.mult == 0 || settings.clock.shift > 32 {
                return Err("mult must not be 0, and shift not above 32".to_owned());
            }
        }
        "zstd" => {
            let choices =
                [("no", None), ("81", Some(RecordType::COMPRESSED)), ("83", Some(RecordType::COMPRESSED2))];
            settings.compression = words.choice(&choices)?;
        }
        "build-ids" => {
            let choices = [("header", BuildIds::Header), ("mmap", BuildIds::Mmap), ("no", BuildIds::None)];
            settings.build_ids = words.choice(&choices)?;
        }
        _ if settings.coresight.set(name, words)? => {}
        _ => return settings.intel_pt.set(name, words),
    }
    Ok(())
}
