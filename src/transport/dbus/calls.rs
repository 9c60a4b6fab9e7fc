//! The calls in progress, so that a cancellation or a caller's departure finds its requests.

use std::sync::{Arc, Weak};

use tokio::sync::Notify;
use zbus::OwnedObjectPath;
use zbus::names::OwnedUniqueName;

use crate::scheduler::Canceller;

#[derive(Default)]
pub struct Calls(Vec<Weak<Call>>);

impl Calls {
    /// The call is in progress until its last handle is dropped.
    pub fn begin(&mut self, caller: OwnedUniqueName, path: Option<OwnedObjectPath>) -> Arc<Call> {
        let call = Arc::new(Call { caller, path, cancelled: Notify::new() });
        self.0.retain(|call| call.strong_count() > 0);
        self.0.push(Arc::downgrade(&call));
        call
    }

    pub fn iter(&self) -> impl Iterator<Item = Arc<Call>> {
        self.0.iter().filter_map(Weak::upgrade)
    }

    pub fn at(&self, path: &str) -> Option<Arc<Call>> {
        self.iter().find(|call| call.path.as_ref().is_some_and(|own| own.as_str() == path))
    }
}

pub struct Call {
    pub caller: OwnedUniqueName,
    /// The object of a request made with `Start`.
    pub path: Option<OwnedObjectPath>,
    cancelled: Notify,
}

impl Call {
    /// It holds even if the request has not been submitted yet.
    pub fn cancel(&self) {
        self.cancelled.notify_one();
    }

    /// Awaits `work`, and meanwhile passes a cancellation on to its request.
    pub async fn attend<T>(&self, request: Canceller, work: impl Future<Output = T>) -> T {
        let watch = async {
            self.cancelled.notified().await;
            request.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            never = watch => never,
            outcome = work => outcome,
        }
    }
}
