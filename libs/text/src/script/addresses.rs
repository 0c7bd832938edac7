//! Addresses with their symbols and files.

use std::borrow::Cow;
use std::cell::OnceCell;

use rperf::flow::{Address, MapId};
use rperf::machine::{Inlined, Machine, MapCache, SourceLine, Symbol};

use super::cache::TextCache;
use super::fields::Fields;
use super::scope::Scope;
use super::source;
use crate::text::{Text, printable_path};

const UNKNOWN: &str = "[unknown]";

/// The ways in which perf shows an address.
#[derive(Clone, Copy)]
pub enum Form {
    /// As `ip`: `          401136 main+0x10 (/bin/app)`.
    Column,
    /// As in a callchain: a line like that, after one for each function that was inlined there.
    Frame,
    /// That line alone.
    BareFrame,
    /// As in `brstack`: `0x401136 (/bin/app)`.
    Branch,
    /// As in `brstacksym`: `main+0x10 (/bin/app)`.
    BranchSymbol,
    /// As in `brstackoff`: `0x1136 (/bin/app)`.
    BranchOffset,
    /// As in `callindent`: `main`, or else the address.
    Function,
    /// As before `callindent`: `(/bin/app)` and a tab.
    File,
    /// As in `srcline`: `main.c:12`. Where nothing is mapped it is empty.
    SourceLine,
    /// As in `srccode`, but only part of a note.
    SourceCode,
}

/// How addresses are named.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    /// If set, file names are cut or padded to this width.
    pub file_width: Option<usize>,
    /// Whether callchains leave out inlined functions.
    pub hides_inlined: bool,
    /// Whether source files go by their whole path.
    pub shows_folders: bool,
    /// Whether a kernel and its modules go by the paths of their files.
    pub shows_kernel_path: bool,
}

impl Style {
    /// The field `dso`.
    pub(super) fn file(self, machine: &Machine, map: MapId) -> Cow<'_, str> {
        let image = machine.image(machine.map(map).image);
        let path = (self.shows_kernel_path && image.is_kernel()).then(|| image.location().ok()).flatten();
        path.map_or(image.name().into(), printable_path)
    }
}

pub struct Addresses {
    cache: TextCache,
    pub maps: MapCache,
    style: Style,
}

impl Addresses {
    pub fn new(style: Style) -> Self {
        Self { cache: TextCache::default(), maps: MapCache::default(), style }
    }

    #[inline]
    pub fn text(&mut self, scope: &Scope<'_>, address: Address, form: Form, fields: Fields) -> &[u8] {
        let fields = fields & (Fields::SYM | Fields::SYMOFF | Fields::DSO | Fields::DSOFF | Fields::SRCLINE);
        // Those fields leave the low bits free for the form.
        let key = [address.0, scope.cache_key(address, &mut self.maps), fields.bits() | form as u64];
        self.cache.get(key, |text| {
            let map = scope.cached_map(address, Some(&mut self.maps));
            MappedAddress { scope, address, map, style: self.style, found: OnceCell::new() }
                .write(text, form, fields)
        })
    }

    /// Writes `lead` and the source line, if that is asked for and the address is mapped.
    #[inline]
    pub fn source_line(
        &mut self,
        text: &mut Text,
        lead: &str,
        scope: &Scope<'_>,
        address: Address,
        fields: Fields,
    ) {
        if fields.contains(Fields::SRCLINE)
            && let line @ [_, ..] = self.text(scope, address, Form::SourceLine, Fields::empty())
        {
            text.put(lead).put(line);
        }
    }

    /// Writes a note of the source line's code, if that is asked for.
    #[inline]
    pub fn source_code(&mut self, text: &mut Text, scope: &Scope<'_>, address: Address, fields: Fields) {
        if fields.contains(Fields::SRCCODE) {
            source::note(text, scope, self.text(scope, address, Form::SourceCode, Fields::empty()));
        }
    }
}

struct MappedAddress<'a> {
    scope: &'a Scope<'a>,
    address: Address,
    map: Option<MapId>,
    style: Style,
    found: OnceCell<Option<(MapId, Address, Symbol<'a>)>>,
}

impl<'a> MappedAddress<'a> {
    /// Its symbol, and where that was looked up.
    fn find(&self) -> Option<(MapId, Address, Symbol<'a>)> {
        *self.found.get_or_init(|| {
            let (map, site) = (self.map?, self.scope.site_in(self.map?, self.address));
            Some((map, site, self.scope.machine.symbol(map, site)?))
        })
    }

    fn write(&self, text: &mut Text, form: Form, fields: Fields) {
        let (machine, address) = (self.scope.machine, self.address);
        match form {
            Form::Column if fields.contains(Fields::SYM) => {
                self.symbol(text.address(address.0).put(" "), fields.contains(Fields::SYMOFF))
            }
            Form::Column => text.address(address.0),
            Form::Frame => return self.frames(text, fields, !self.style.hides_inlined),
            Form::BareFrame => return self.frames(text, fields, false),
            Form::SourceLine => source::line_at(text, "", self.scope, address, self.style.shows_folders),
            Form::SourceCode => return source::code_at(text, self.scope, address),
            Form::Branch => text.put("0x").hex(address.0),
            Form::BranchSymbol => self.symbol(text, true),
            Form::BranchOffset => text
                .put("0x")
                .hex(self.map.map_or(address.0, |map| machine.branch_stack_offset(map, address))),
            Form::Function => match self.find() {
                Some((.., symbol)) => text.put(symbol.name),
                None if address.is_none() => text,
                None => text.address(address.0),
            },
            Form::File => self.file(text.put("(")).put(")\t"),
        };
        if fields.contains(Fields::DSO) {
            let map = self.map.filter(|_| fields.contains(Fields::DSOFF));
            match map.and_then(|map| machine.place_in_file(map, address)) {
                Some((file, offset)) => self.name(text.put(" ("), &file).put("+0x").hex(offset),
                None => self.file(text.put(" (")),
            };
            text.put(")");
        }
    }

    fn frames(&self, text: &mut Text, fields: Fields, shows_inlined: bool) {
        let folders = self.style.shows_folders;
        // The innermost function is at the address's own line, and each other where it calls the one before.
        let mut call: Option<Option<SourceLine>> = None;
        let source_line = |text: &mut Text, call: &Option<_>| match call {
            _ if !fields.contains(Fields::SRCLINE) => {}
            None => _ = source::line_at(text, "\n  ", self.scope, self.address, folders),
            Some(Some(line)) => _ = text.put("\n  ").put(source::line(line, folders)),
            Some(None) => _ = text.put("\n  ??:0"),
        };
        if shows_inlined && let Some((map, site, outer)) = self.find() {
            for Inlined { name, called_at } in self.scope.machine.inlined(map, site) {
                // perf takes a function that was inlined into itself for a call.
                let is_call = *name == *outer.name;
                if is_call {
                    self.write(text.put("\t"), Form::Column, fields);
                } else {
                    text.put("\t").address(self.address.0);
                    if fields.contains(Fields::SYM) {
                        text.put(" ").put(&*name);
                    }
                    if fields.contains(Fields::SYM | Fields::SYMOFF) {
                        text.put("+0x").hex(self.address.since(outer.start));
                    }
                }
                source_line(text, &call.replace(called_at));
                text.put(if is_call { "\n" } else { " (inlined)\n" });
            }
        }
        self.write(text.put("\t"), Form::Column, fields);
        source_line(text, &call);
        text.put("\n");
    }

    fn symbol<'t>(&self, text: &'t mut Text, with_offset: bool) -> &'t mut Text {
        match self.find().map(|(.., symbol)| symbol) {
            Some(symbol) if with_offset => {
                text.put(symbol.name).put("+0x").hex(self.address.since(symbol.start))
            }
            Some(symbol) => text.put(symbol.name),
            None => text.put(UNKNOWN),
        }
    }

    fn file<'t>(&self, text: &'t mut Text) -> &'t mut Text {
        self.name(text, &self.map.map_or(UNKNOWN.into(), |map| self.style.file(self.scope.machine, map)))
    }

    fn name<'t>(&self, text: &'t mut Text, name: &str) -> &'t mut Text {
        let Some(width) = self.style.file_width else { return text.put(name) };
        let start = text.len();
        text.put(&name[..name.floor_char_boundary(width - 1)]).pad_from(start, width)
    }
}
