//! The engine that workers really run: a placed model behind its chat template.

use std::sync::{Arc, LazyLock, Mutex};

use super::load::{Placed, place};
use super::lock;
use super::worker::{Loaded, Loader};
use crate::api::Control;
use crate::board::Board;
use crate::config::{self, Device};
use crate::cpu::Pool;

/// A loader for each model. The first to run places them all, which reads only their headers. Building the
/// tokenizers and warming then go on side by side.
pub fn loaders(models: &[config::Model], board: Board, pool: Arc<Pool>) -> Vec<Loader> {
    let all = models.to_vec();
    let place_all = move || place(&all, &board, &pool).into_iter().map(Some).map(Mutex::new).collect::<Vec<_>>();
    let placed = Arc::new(LazyLock::new(place_all));
    let loader = |(index, model): (usize, &config::Model)| -> Loader {
        let (placed, model) = (placed.clone(), model.clone());
        Box::new(move |control| {
            let own = lock(&placed[index]).take().expect("each loader runs once");
            let own = own.map_err(|error| error.to_string())?;
            warm(own, model.device, control).map_err(|cause| format!("{}: {cause}", model.path.display()))
        })
    };
    models.iter().enumerate().map(loader).collect()
}

fn warm(_: Placed, _: Device, _: &Control) -> Result<Loaded, String> {
    Err("this build has no chat layer".to_owned())
}
