//! Gives each NPU at most one model.

use crate::folder::Folder;
use crate::{DeviceRequest, ModelSettings, Npu, Npus, Site};

/// A model's NPUs, or why it has none.
pub type Assignment = Result<Npus, String>;

/// For each model, `None` unless it is an Axera one.
pub fn assign(models: &[ModelSettings], site: &Site) -> Vec<Option<Assignment>> {
    let requests =
        models.iter().map(|model| (model.name.as_str(), model.is_compiled().then(|| checked_request(model))));
    let buses = Vec::from_iter(site.hardware.cards.iter().map(|card| card.bus));
    share_out(&Vec::from_iter(requests), site.hardware.is_soc, &buses)
}

fn checked_request(model: &ModelSettings) -> Result<DeviceRequest, String> {
    let path = model.path.display();
    if let Some(projector) = &model.projector {
        return Err(format!("{path} is an Axera folder, so it cannot use the projector {}", projector.display()));
    }
    Folder::open(&model.path).map_err(|error| format!("{path}: {error}"))?;
    Ok(model.device.clone())
}

/// Models that name a device come first, whether it was detected or not. The others take what is left in file order:
/// the chip's own NPU, and then the cards.
fn share_out(
    requests: &[(&str, Option<Result<DeviceRequest, String>>)],
    is_soc: bool,
    buses: &[u8],
) -> Vec<Option<Assignment>> {
    let identity = |npu| match npu {
        Npu::CardIndex(index) => buses.get(usize::from(index)).map_or(npu, |&bus| Npu::CardBus(bus)),
        _ => npu,
    };
    let cards = (0..=u8::MAX).take(buses.len()).map(Npu::CardIndex);
    let detected: Vec<_> = is_soc.then_some(Npu::Soc).into_iter().chain(cards).collect();
    let mut results = vec![None; requests.len()];
    let mut owners: Vec<(Npu, &str)> = Vec::new();

    for takes_any in [false, true] {
        for (result, (name, request)) in results.iter_mut().zip(requests) {
            let Some(request) = request.as_ref().filter(|request| (**request == Ok(DeviceRequest::Any)) == takes_any)
            else {
                continue;
            };
            let owner = |npu| owners.iter().find(|(owned, _)| *owned == identity(npu)).map(|&(_, model)| model);
            let given = match request {
                Err(reason) => Err(reason.clone()),
                Ok(DeviceRequest::Any) if detected.is_empty() => Err("no Axera card or chip was found".into()),
                Ok(DeviceRequest::Any) => {
                    let free = detected.iter().copied().find(|&npu| owner(npu).is_none());
                    free.map(Npus::from).ok_or_else(|| "every Axera NPU has another model".into())
                }
                Ok(DeviceRequest::Other(device)) => {
                    Err(format!("its device is {device}, which cannot run compiled Axera graphs"))
                }
                &Ok(DeviceRequest::Npus(npus)) => {
                    let taken = npus.iter().find_map(|&npu| Some((npu, owner(npu)?)));
                    taken.map_or(Ok(npus), |(npu, other)| Err(format!("{npu} has the model {other} already")))
                }
            };
            if let Ok(npus) = given {
                owners.extend(npus.iter().map(|&npu| (identity(npu), *name)));
            }
            *result = Some(given);
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shared_out(requests: &[Option<Result<DeviceRequest, String>>], is_soc: bool, buses: &[u8]) -> Vec<String> {
        let requests: Vec<_> = ["a", "b", "c", "d", "e"].into_iter().zip(requests.iter().cloned()).collect();
        let show = |result: Assignment| result.map_or_else(|why| why, |device| device.to_string());
        share_out(&requests, is_soc, buses).into_iter().map(|result| result.map_or("-".into(), show)).collect()
    }

    #[test]
    fn auto_takes_what_the_named_devices_leave_in_file_order() {
        let requests =
            [DeviceRequest::Any, DeviceRequest::Any, DeviceRequest::Npus(Npu::CardBus(3).into()), DeviceRequest::Any]
                .map(|device| Some(Ok(device)));
        assert_eq!(
            shared_out(&requests, true, &[3, 129]),
            ["axera-soc", "axcl:1", "axcl@3", "every Axera NPU has another model"]
        );
        assert_eq!(shared_out(&requests[1..3], false, &[]), ["no Axera card or chip was found", "axcl@3"]);
    }

    #[test]
    fn a_card_is_the_same_by_either_name() {
        let requests = [Npu::CardIndex(1), Npu::CardBus(129)].map(|npu| Some(Ok(DeviceRequest::Npus(npu.into()))));
        assert_eq!(shared_out(&requests, false, &[3, 129]), ["axcl:1", "axcl@129 has the model a already"]);
    }

    #[test]
    fn a_model_on_two_cards_takes_both() {
        let both = DeviceRequest::Npus(Npus::new(&[Npu::CardIndex(0), Npu::CardIndex(2)]).unwrap());
        let requests = [both, DeviceRequest::Any, DeviceRequest::Npus(Npu::CardBus(5).into())].map(|it| Some(Ok(it)));
        assert_eq!(shared_out(&requests, false, &[3, 4, 5]), ["axcl:0,2", "axcl:1", "axcl@5 has the model a already"]);
    }

    #[test]
    fn a_model_that_it_cannot_run_takes_no_npu() {
        let requests = [
            None,
            Some(Err("refused".into())),
            Some(Ok(DeviceRequest::Other("cpu".into()))),
            Some(Ok(DeviceRequest::Any)),
        ];
        let expected = ["-", "refused", "its device is cpu, which cannot run compiled Axera graphs", "axcl:0"];
        assert_eq!(shared_out(&requests, false, &[3]), expected);
    }
}
