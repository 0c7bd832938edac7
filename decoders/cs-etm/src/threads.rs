//! How the decoder learns who a trace's contexts stand for, and what code they see.

use rperf_flow::{Address, Code, Context, FixedCode, MapId, Ticks};

/// What a trace says of who runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// The exception level. ETMv3 and PTM do not give it.
    pub level: Option<u8>,
    /// CONTEXTIDR, or CONTEXTIDR_EL1.
    pub context_id: Option<u32>,
    /// The VMID, or CONTEXTIDR_EL2.
    pub vmid: Option<u32>,
}

/// Where a trace has Linux's thread ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ThreadSource {
    /// It has none.
    Nowhere,
    /// In the context id.
    ContextId,
    /// In the VMID field, as the kernel runs at EL2.
    Vmid,
}

impl ThreadSource {
    /// The thread id in `identity`.
    pub fn tid(self, identity: Identity) -> Option<i32> {
        let id = match self {
            Self::Nowhere => None,
            Self::ContextId => identity.context_id,
            Self::Vmid => identity.vmid,
        };
        id.map(u32::cast_signed)
    }

    /// Whether code at this exception level is a guest's kernel, and not the host's.
    pub fn is_guest(self, level: Option<u8>) -> bool {
        self == Self::Vmid && level == Some(1)
    }
}

/// The threads of a traced machine.
pub trait Threads {
    /// Who `identity` stands for at a time of the trace's clock. The time is zero if it is unknown.
    fn context(&self, identity: Identity, time: Ticks) -> Context;

    /// The mapping that holds `address` at an exception level. The answer depends on `context.space`, `level`
    /// and `address` alone.
    fn find(&self, context: Context, level: Option<u8>, address: Address) -> Option<MapId>;
}

impl Threads for FixedCode<'_> {
    fn context(&self, _: Identity, _: Ticks) -> Context {
        Context::default()
    }

    fn find(&self, context: Context, _: Option<u8>, address: Address) -> Option<MapId> {
        Code::find(self, context, address)
    }
}
