//! The fields `brstackinsn`, `brstackinsnlen` and `brstackdisasm`: the code that ran between the branches of a branch stack.

use std::ops::Range;

use rperf::flow::{Address, Instruction, Transfer};
use rperf::perf_data::Branch;

use super::addresses::Addresses;
use super::fields::Fields;
use super::instruction::{Code, Isa};
use super::layout::Layout;
use super::scope::Scope;
use crate::text::Text;

/// How far perf reads past the start of a block's last instruction.
const OVERHANG: u64 = 16;
/// perf leaves longer blocks out, as branches must be missing from the stack.
const MAX_BLOCK: u64 = 16384 - OVERHANG;
/// How far perf looks for the next branch when the sample lies before the last target.
const SEARCH: u64 = 128;

/// Lists `branches`, which are given oldest first with the code at their sources, and the code from the last of
/// them to `ip`, which is in `isa`.
pub fn write(
    text: &mut Text,
    addresses: &mut Addresses,
    scope: &Scope<'_>,
    layout: &Layout,
    mut branches: impl ExactSizeIterator<Item = (Branch, Isa)>,
    ip: Address,
    isa: Isa,
) {
    let Some((mut last, first_isa)) = branches.next() else { return };
    let mut listing = Listing {
        text: text.put("\n"),
        scope,
        isa: first_isa,
        addresses,
        fields: layout.fields,
        symbol: 0..0,
        cycles: 0,
    };
    listing.block(Address(last.from), last, 0);
    while let Some((mut branch, isa)) = branches.next() {
        listing.isa = isa;
        let start = Address(last.to);
        // A filter for one privilege level hides the entry to the kernel, but not the return from it.
        if last.to != 0 && branch.from != 0 && scope.mode_of(start) != scope.mode_of(Address(branch.from)) {
            (branch, listing.isa) = branches.next().unwrap_or((branch, isa));
        }
        listing.block(start, branch, 1);
        last = branch;
    }
    if last.from != ip.0 && last.flags & Branch::ABORT == 0 {
        listing.isa = isa;
        listing.last_block(Address(last.to), ip, layout.has_all_branches);
    }
}

struct Listing<'a> {
    text: &'a mut Text,
    scope: &'a Scope<'a>,
    /// That of the present block.
    isa: Isa,
    addresses: &'a mut Addresses,
    fields: Fields,
    /// The file offsets of the symbol that was named last.
    symbol: Range<u64>,
    cycles: u64,
}

/// An instruction at an address, or bytes that are none.
type Step<'a> = (Address, Option<(Instruction, &'a [u8])>);

impl<'a> Listing<'a> {
    /// The instructions from `start` to a little past `end`, up to the first bad one.
    fn steps(&self, start: Address, end: Address) -> Option<impl Iterator<Item = Step<'a>> + use<'a>> {
        if end.is_none()
            || end.since(start) > MAX_BLOCK
            || self.scope.mode_of(start) != self.scope.mode_of(end)
        {
            return None;
        }
        let code = Code::read(self.scope, self.isa, start, (end.since(start) + OVERHANG) as usize)?;
        let (mut instructions, mut offset) = (code.instructions(), 0);
        Some(std::iter::from_fn(move || {
            let (address, rest) =
                (start.plus(offset as u64), code.bytes.get(offset..).filter(|rest| !rest.is_empty())?);
            let found = instructions.next().map(|found| (found, &rest[..found.length.into()]));
            offset += found.map_or(rest.len(), |(_, bytes)| bytes.len());
            Some((address, found))
        }))
    }

    /// `first_count` is 0 if the block's true start is not known, so that no IPC can be given.
    fn block(&mut self, start: Address, branch: Branch, first_count: u32) {
        let end = Address(branch.from);
        let Some(steps) = self.steps(start, end) else { return };
        for (count, step) in (first_count..).zip(steps) {
            self.heading(step.0);
            if step.0 == end {
                self.jump(step, branch, count);
                return self.source_code(end);
            }
            self.line(step);
            self.source_code(step.0);
        }
        self.text.put("\tmismatch of LBR data and executable\n");
    }

    fn last_block(&mut self, start: Address, ip: Address, has_all_branches: bool) {
        let end = if ip < start { start.plus(SEARCH) } else { ip };
        self.heading(start);
        let Some(steps) = self.steps(start, end) else {
            if let Some(step) = self.steps(ip, ip).and_then(|mut steps| steps.next()) {
                self.line(step);
                self.source_code(ip);
            }
            return;
        };
        for step @ (address, found) in steps.take_while(|&(address, _)| address <= end) {
            self.line(step);
            let always_leaves = |transfer| !matches!(transfer, Transfer::None | Transfer::Conditional);
            if has_all_branches
                && address != ip
                && found.is_some_and(|(found, _)| always_leaves(found.transfer))
            {
                self.text.put("\t... not reaching sample ...\n");
                return;
            }
            self.source_code(address);
        }
    }

    fn source_code(&mut self, address: Address) {
        self.addresses.source_code(self.text, self.scope, address, self.fields);
    }

    /// Names the symbol at `address`, if it is another than before.
    fn heading(&mut self, address: Address) {
        let machine = self.scope.machine;
        let Some(id) = self.scope.map(address) else { return };
        let map = machine.map(id);
        if !self.symbol.contains(&map.file_offset(address).0)
            && let Some(symbol) = machine.symbol(id, address)
        {
            self.text.put("\t").put(symbol.name);
            if address != symbol.start {
                self.text.put("+").unsigned(address.since(symbol.start), 0);
            }
            self.addresses.source_line(self.text.put(":"), "\t", self.scope, address, self.fields);
            self.text.put("\n");
            self.symbol = map.file_offset(symbol.start).0..map.file_offset(symbol.end).0;
        }
    }

    /// Writes the address and the bytes, and tells where the bytes start and how many they are.
    fn instruction(&mut self, (address, found): Step<'_>) -> (usize, u64) {
        let start = self.text.put("\t").full_hex(address.0).put("\t").len();
        match found {
            Some((_, bytes)) if self.fields.contains(Fields::BRSTACKDISASM) => {
                let code = Code::read(self.scope, self.isa, address, bytes.len());
                code.into_iter().for_each(|code| {
                    code.disassemble(self.text, address, |target| self.scope.symbol(target))
                });
                &mut *self.text
            }
            Some((_, bytes)) => self.text.put("insn: ").hex_bytes(bytes).put(" "),
            None => self.text.put("<bad>"),
        };
        (start, found.map_or(0, |(found, _)| found.length.into()))
    }

    fn line(&mut self, step: Step<'_>) {
        let (_, length) = self.instruction(step);
        if self.fields.contains(Fields::BRSTACKINSNLEN) {
            self.text.put("\tilen: ").unsigned(length, 0);
        }
        self.text.put("\n");
    }

    fn jump(&mut self, step: Step<'_>, branch: Branch, instructions: u32) {
        let (start, length) = self.instruction(step);
        self.text.pad_from(start, 30).put("\t");
        if self.fields.contains(Fields::BRSTACKINSNLEN) {
            self.text.put("ilen: ").unsigned(length, 0).put("\t");
        }
        if self.fields.contains(Fields::SRCLINE) {
            self.addresses.source_line(self.text, " srcline: ", self.scope, step.0, self.fields);
            self.text.put("\t");
        }
        self.text.put("#");
        let words = [
            (Branch::PREDICTED, " PRED"),
            (Branch::MISPREDICTED, " MISPRED"),
            (Branch::IN_TRANSACTION, " INTX"),
            (Branch::ABORT, " ABORT"),
        ];
        for (_, word) in words.into_iter().filter(|(flag, _)| branch.flags & flag != 0) {
            self.text.put(word);
        }
        if let cycles @ 1.. = branch.cycles() {
            self.cycles += u64::from(cycles);
            write!(self.text, " {cycles} cycles [{}]", self.cycles);
            if instructions > 0 {
                write!(self.text, " {:.2} IPC", instructions as f32 / f32::from(cycles));
            }
        }
        self.text.put("\n");
    }
}
