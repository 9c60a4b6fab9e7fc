//! The calls in progress, so that a caller who leaves the bus takes its requests along.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::Notify;
use zbus::Connection;
use zbus::fdo::DBusProxy;
use zbus::message::Header;
use zbus::names::OwnedUniqueName;

use crate::api::{Error, ErrorKind};
use crate::service::Canceller;

#[derive(Clone, Default)]
pub struct Calls(Arc<Mutex<Vec<Weak<Call>>>>);

impl Calls {
    /// The call is in progress until its last handle is dropped.
    pub fn begin(&self, header: &Header<'_>) -> Result<Arc<Call>, Error> {
        let sender = header.sender().ok_or_else(|| Error::new(ErrorKind::BadRequest, "The call has no sender."))?;
        let call = Arc::new(Call { caller: sender.to_owned().into(), cancelled: Notify::new() });
        let mut calls = self.lock();
        calls.retain(|call| call.strong_count() > 0);
        calls.push(Arc::downgrade(&call));
        Ok(call)
    }

    pub fn cancel_where(&self, is_gone: impl Fn(&str) -> bool) {
        self.lock()
            .iter()
            .filter_map(Weak::upgrade)
            .filter(|call| is_gone(&call.caller))
            .for_each(|call| call.cancel());
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Weak<Call>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Call {
    pub caller: OwnedUniqueName,
    cancelled: Notify,
}

impl Call {
    pub fn cancel(&self) {
        self.cancelled.notify_one();
    }

    /// Awaits `work`, and meanwhile passes a cancellation or the caller's departure on to its request.
    pub async fn attend<T>(&self, connection: &Connection, request: Canceller, work: impl Future<Output = T>) -> T {
        let watch = async {
            if !self.has_left(connection).await {
                self.cancelled.notified().await;
            }
            request.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = watch => never,
        }
    }

    /// Calls are handled as tasks, so the signal of a quick departure can overtake its caller's call.
    async fn has_left(&self, connection: &Connection) -> bool {
        let Ok(bus) = DBusProxy::new(connection).await else { return false };
        matches!(bus.name_has_owner(self.caller.as_ref().into()).await, Ok(false))
    }
}
