//! The `misc` field of a record's header.

/// The `misc` field of a record's header: the CPU mode, and flags whose meaning depends on the record's type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misc(pub u16);

/// What the CPU was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum CpuMode {
    /// The record does not say.
    #[default]
    Unknown = 0,
    /// The host's kernel.
    Kernel = 1,
    /// The host's user space.
    User = 2,
    /// A hypervisor.
    Hypervisor = 3,
    /// A guest's kernel.
    GuestKernel = 4,
    /// A guest's user space.
    GuestUser = 5,
}

impl Misc {
    /// No CPU mode and no flags.
    pub const NONE: Self = Self(0);
    /// The host's kernel, and no flags.
    pub const KERNEL: Self = Self(CpuMode::Kernel as u16);
    /// The host's user space, and no flags.
    pub const USER: Self = Self(CpuMode::User as u16);

    pub(crate) const MMAP_DATA: u16 = 1 << 13;
    pub(crate) const EXEC: u16 = 1 << 13;
    pub(crate) const SWITCH_OUT: u16 = 1 << 13;
    pub(crate) const SWITCH_PREEMPTED: u16 = 1 << 14;
    pub(crate) const MMAP_BUILD_ID: u16 = 1 << 14;
    pub(crate) const BUILD_ID_SIZE: u16 = 1 << 15;

    /// What the CPU was running.
    #[inline]
    pub fn cpu_mode(self) -> CpuMode {
        match self.0 & 7 {
            1 => CpuMode::Kernel,
            2 => CpuMode::User,
            3 => CpuMode::Hypervisor,
            4 => CpuMode::GuestKernel,
            5 => CpuMode::GuestUser,
            _ => CpuMode::Unknown,
        }
    }

    /// Of a LOST_SAMPLES record: whether a filter dropped them on purpose.
    pub fn is_filtered(self) -> bool {
        self.has(1 << 15)
    }

    pub(crate) fn has(self, flag: u16) -> bool {
        self.0 & flag != 0
    }
}

impl From<CpuMode> for Misc {
    fn from(mode: CpuMode) -> Self {
        Self(mode as u16)
    }
}
