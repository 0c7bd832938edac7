//! The types of lock, from the `flags` of `lock:contention_begin`.

use super::options::items;

const SPIN: u64 = 1 << 0;
const READ: u64 = 1 << 1;
const WRITE: u64 = 1 << 2;
const REAL_TIME: u64 = 1 << 3;
const PER_CPU: u64 = 1 << 4;
const MUTEX: u64 = 1 << 5;
const TYPE_BITS: u64 = 0xff;

#[derive(Clone, Copy)]
pub struct LockType {
    flags: u64,
    /// What the lock is, such as `rwsem`.
    pub name: &'static str,
    /// How it was wanted, such as `rwsem:R`.
    pub access: &'static str,
}

const fn known(flags: u64, name: &'static str, access: &'static str) -> LockType {
    LockType { flags, name, access }
}

const TYPES: [LockType; 14] = [
    known(MUTEX, "mutex", "mutex"),
    known(MUTEX | SPIN, "mutex", "mutex"),
    // A filter can pick out a mutex on which the thread spun.
    known(MUTEX | SPIN, "mutex-spin", "mutex:spin"),
    known(PER_CPU | READ, "percpu-rwsem", "pcpu-sem:R"),
    known(PER_CPU | WRITE, "percpu-rwsem", "pcpu-sem:W"),
    known(REAL_TIME, "rt-mutex", "rt-mutex"),
    known(SPIN | READ, "rwlock", "rwlock:R"),
    known(SPIN | WRITE, "rwlock", "rwlock:W"),
    known(REAL_TIME | READ, "rwlock-rt", "rwlock-rt:R"),
    known(REAL_TIME | WRITE, "rwlock-rt", "rwlock-rt:W"),
    known(READ, "rwsem", "rwsem:R"),
    known(WRITE, "rwsem", "rwsem:W"),
    known(0, "semaphore", "semaphore"),
    known(SPIN, "spinlock", "spinlock"),
];

impl LockType {
    pub fn of(flags: u64) -> Self {
        let found = TYPES.into_iter().find(|known| known.flags == flags & TYPE_BITS);
        found.unwrap_or(known(flags, "unknown", "unknown"))
    }
}

/// Types of lock, parsed from a list such as `mutex,rwsem:R`.
#[derive(Clone, Debug)]
pub struct LockTypes(pub(super) Vec<u64>);

impl std::str::FromStr for LockTypes {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut flags = Vec::new();
        for item in items(list) {
            let is_named = |known: &LockType| {
                let is = |name: &str| name.eq_ignore_ascii_case(item);
                is(known.name) || is(known.access) || (is("pcpu-sem") && known.name == "percpu-rwsem")
            };
            if !TYPES.iter().any(is_named) {
                let mut names = TYPES.map(|known| known.name).to_vec();
                names.dedup();
                return Err(format!("'{item}' is none of {}, nor a form such as rwsem:R", names.join(", ")));
            }
            flags.extend(TYPES.into_iter().filter(is_named).map(|known| known.flags));
        }
        Ok(Self(flags))
    }
}
