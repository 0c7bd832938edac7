//! Tells which image a mapping shows.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Contents, Evidence, Found, Image, ImageId, Inode, Kind, Owner};
use crate::jit::JitFunction;
use crate::kernel::{KernelPart, running_build_id};
use crate::text::printable;
use crate::{BuildId, ImageSearch, Mapping};

const VDSO_32: &[u8] = b"[vdso32]";

/// A kind, a path, a build id and an inode's number.
type Key = (Kind, Vec<u8>, Option<BuildId>, Option<u64>);

/// The images met so far.
#[derive(Debug)]
pub(crate) struct Catalog {
    search: Arc<ImageSearch>,
    images: Vec<Image>,
    ids: FxHashMap<Key, ImageId>,
    /// The newest file at each path of each device.
    holders: FxHashMap<(Vec<u8>, (u32, u32)), ImageId>,
    build_ids: FxHashMap<Vec<u8>, BuildId>,
    /// The paths that the header has several build ids for. It does not say which inode has which.
    ambiguous: FxHashSet<Vec<u8>>,
}

impl Catalog {
    pub fn new(search: ImageSearch) -> Self {
        let (ids, holders, build_ids, ambiguous) = Default::default();
        Self { search: Arc::new(search), images: Vec::new(), ids, holders, build_ids, ambiguous }
    }

    pub fn search(&self) -> &Arc<ImageSearch> {
        &self.search
    }

    pub fn set_build_id(&mut self, path: &[u8], id: BuildId) {
        if self.build_ids.insert(path.to_vec(), id).is_some_and(|earlier| earlier != id) {
            self.ambiguous.insert(path.to_vec());
        }
    }

    pub fn kind(&self, image: ImageId) -> Kind {
        self.images[image.0 as usize].kind
    }

    /// What a process has mapped, and the path that perf knows it by.
    pub fn identify_user<'a>(&self, mapping: &Mapping<'a>, pid: i32) -> (Kind, Cow<'a, [u8]>) {
        const ANONYMOUS: [&[u8]; 6] =
            [b"//anon", b"/dev/zero", b"/anon_hugepage", b"/SYSV", b"[stack", b"[heap]"];
        const SHARED: [&[u8]; 4] = [b"/memfd:", b"/dev/ashmem", b"[anon:", b"[anon_shmem:"];
        let path = mapping.path;
        let is_anonymous = ANONYMOUS.iter().any(|prefix| path.starts_with(prefix));
        // .NET and others map such memory twice, to write and to run. A program can be loaded from it too.
        let is_shared = SHARED.iter().any(|prefix| path.starts_with(prefix));
        let has_id = || mapping.build_id.is_some() || self.build_ids.contains_key(path);
        // Only a 32-bit process has its vDSO in the low 4 GiB.
        let is_low = mapping.start.0 < 1 << 32;
        match path {
            _ if mapping.executable && (is_anonymous || (is_shared && !has_id())) => {
                (Kind::Jit, format!("/tmp/perf-{pid}.map").into_bytes().into())
            }
            _ if is_anonymous => (Kind::Anonymous, path.into()),
            b"[vdso]" if is_low && self.build_ids.contains_key(VDSO_32) => (Kind::CompatVdso, VDSO_32.into()),
            b"[vdso]" if is_low => (Kind::CompatVdso, path.into()),
            b"[vdso]" => (Kind::Vdso, path.into()),
            [b'[', .., b']'] | [] => (Kind::Special, path.into()),
            _ => (Kind::File, path.into()),
        }
    }

    pub fn intern(&mut self, kind: Kind, path: &[u8], own_id: Option<BuildId>) -> ImageId {
        self.intern_inode(kind, path, own_id, None)
    }

    /// The file of a mapping that has an inode in place of a build id. `is_new` is false for one from before the
    /// recording: those of one path are in different containers.
    pub fn intern_file(&mut self, mapping: &Mapping<'_>, inode: Inode, is_new: bool) -> ImageId {
        let (next, Mapping { path, offset, length, .. }) = (ImageId(self.images.len() as u32), *mapping);
        let id = self.intern_inode(Kind::File, path, None, Some(inode));
        let earlier = (id == next).then(|| self.holders.insert((path.into(), inode.device), id)).flatten();
        if let Some(earlier) = earlier.filter(|_| is_new) {
            self.evidence(earlier).has_lost_path = true;
        }
        let evidence = self.evidence(id);
        evidence.has_lost_path = false;
        evidence.inode = evidence.inode.filter(|known| known.generation != 0).or(Some(inode));
        evidence.code =
            evidence.code.take().or(mapping.executable.then_some(offset.0..offset.0.saturating_add(length)));
        id
    }

    fn intern_inode(
        &mut self,
        kind: Kind,
        path: &[u8],
        own_id: Option<BuildId>,
        inode: Option<Inode>,
    ) -> ImageId {
        let build_id = own_id.or(self.build_ids.get(path).copied());
        let key = (kind, path.to_vec(), build_id, inode.map(|inode| inode.number));
        let is_same = |id: &ImageId| {
            let known = self.images[id.0 as usize].evidence.as_ref().and_then(|evidence| evidence.inode);
            known.zip(inode).is_none_or(|(known, inode)| known.has_generation(inode.generation))
        };
        self.ids.get(&key).copied().filter(is_same).unwrap_or_else(|| {
            let id = self.add(Image::new(kind, Path::new(OsStr::from_bytes(path)), build_id, &self.search));
            self.ids.insert(key, id);
            id
        })
    }

    fn evidence(&mut self, image: ImageId) -> &mut Evidence {
        self.images[image.0 as usize].evidence.get_or_insert_default()
    }

    /// Adds a file that needs no search.
    pub fn add_opened(&mut self, path: &Path, contents: Contents) -> ImageId {
        let image = Image::new(Kind::File, path, contents.build_id(), &self.search);
        self.add(Image { found: Ok(Found::new(path, contents)).into(), evidence: None, ..image })
    }

    pub fn add_kernel(
        &mut self,
        kind: Kind,
        path: &[u8],
        own_id: Option<BuildId>,
        part: KernelPart,
    ) -> ImageId {
        let listed_id = self.build_ids.get(path).copied();
        let mut image =
            Image::new(kind, Path::new(OsStr::from_bytes(path)), own_id.or(listed_id), &self.search);
        // perf keeps the path as a module's name only if the header lists it.
        if kind == Kind::Module && listed_id.is_none() {
            image.name = module_name(path);
        }
        self.add(Image { owner: Some(Box::new(Owner::Kernel(part))), ..image })
    }

    pub fn add_jit(
        &mut self,
        known_as: &Path,
        dump: &Path,
        code: Contents,
        function: JitFunction,
    ) -> ImageId {
        let image = Image::new(Kind::JitFunction, known_as, None, &self.search);
        let (found, owner) = (Ok(Found::new(dump, code)).into(), Some(Box::new(Owner::Jit(function))));
        self.add(Image { found, owner, ..image })
    }

    fn add(&mut self, image: Image) -> ImageId {
        self.images.push(image);
        ImageId(self.images.len() as u32 - 1)
    }

    pub fn finish(mut self, kernel_id: Option<BuildId>) -> Vec<Image> {
        // Two builds of a kernel can have one release, and then must not share a vDSO.
        if kernel_id.is_some_and(|id| running_build_id() != Some(id)) {
            let search = Arc::new(ImageSearch { kernel_release: None, ..ImageSearch::clone(&self.search) });
            for vdso in self.images.iter_mut().filter(|image| image.kind == Kind::Vdso) {
                vdso.search = Arc::clone(&search);
            }
        }
        // In a pipe, a build id can come after the mappings that it is for.
        for image in self.images.iter_mut().filter(|image| image.build_id.is_none()) {
            image.build_id = self.build_ids.get(image.path.as_os_str().as_bytes()).copied();
        }
        for Image { path, evidence, .. } in &mut self.images {
            if let Some(evidence) = evidence.as_mut().filter(|evidence| evidence.inode.is_some()) {
                evidence.has_lost_path |= self.ambiguous.contains(path.as_os_str().as_bytes());
            }
        }
        self.images
    }
}

/// `/lib/modules/snd-pcm.ko.xz` is `[snd_pcm]`.
pub(crate) fn module_name(path: &[u8]) -> Box<str> {
    let path = printable(path);
    let file = path.rsplit('/').next().unwrap_or_default();
    if file.starts_with('[') {
        return file.into();
    }
    let module = [".ko", ".ko.gz", ".ko.xz", ".ko.zst"].iter().find_map(|suffix| file.strip_suffix(suffix));
    module.map_or_else(|| file.to_owned(), |module| format!("[{module}]")).replace('-', "_").into()
}
