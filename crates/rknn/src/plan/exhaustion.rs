//! Tells from a failed call which of the budget's limits the driver has met.

use super::Limit;
use crate::{Call, Failure};

pub trait Exhaustion {
    /// What ran out, if errno says so. A bind's ENOMEM does not: it is reported for address space too.
    fn limit(&self) -> Option<Limit>;

    /// Whether another domain might have room, as address space ran out or something unnamed did.
    fn may_be_address_space(&self) -> bool;
}

impl Exhaustion for Failure {
    fn limit(&self) -> Option<Limit> {
        use nix::libc::{EFAULT, EMFILE, ENFILE, ENOMEM};
        match *self {
            Self::Call { call: Call::Create | Call::Allocate | Call::Bind, errno: EFAULT, .. } => {
                Some(Limit::AddressSpace)
            }
            Self::Call { call: Call::Create | Call::Allocate, errno: ENOMEM, .. } => Some(Limit::Ram),
            Self::Call { errno: EMFILE | ENFILE, .. } => Some(Limit::Descriptors),
            _ => None,
        }
    }

    fn may_be_address_space(&self) -> bool {
        let unnamed = matches!(self, Self::Call { code: None | Some(-4), .. });
        self.limit().map_or(unnamed, |limit| limit == Limit::AddressSpace)
    }
}
