//! Gives each Axera NPU at most one model.

use crate::board;
use crate::config::{self, Device, Projector};
use crate::format::axera::{self, Folder};

/// A model's NPU, or why it has none.
pub type Assignment = Result<Device, String>;

/// For each model, `None` unless it is an Axera one.
pub fn assign(models: &[config::Model], board: &board::Axera) -> Vec<Option<Assignment>> {
    let wish = |model: &config::Model| {
        let readable = || Folder::open(&model.path).map_err(|error| format!("{}: {error}", model.path.display()));
        is_axera(model).then(|| match &model.projector {
            Projector::File(path) => Err(format!(
                "{} is an Axera folder, so it cannot use the projector {}",
                model.path.display(),
                path.display()
            )),
            _ => readable().map(|_| model.device),
        })
    };
    let wishes: Vec<_> = models.iter().map(|model| (model.name.as_str(), wish(model))).collect();
    share_out(&wishes, board.is_soc, &board.cards.iter().map(|card| card.bus).collect::<Vec<_>>())
}

/// A folder that is missing or empty shows what it was meant to be by having a fallback.
pub fn is_axera(model: &config::Model) -> bool {
    axera::is_folder(&model.path) || (model.fallback.is_some() && !model.path.is_file())
}

/// Models that name a device come first, whether it was detected or not. The others take what is left in file order:
/// the chip's own NPU, and then the cards.
fn share_out(wishes: &[(&str, Option<Assignment>)], is_soc: bool, buses: &[u8]) -> Vec<Option<Assignment>> {
    let identity = |device| match device {
        Device::AxclIndex(index) => buses.get(usize::from(index)).map_or(device, |&bus| Device::AxclBus(bus)),
        _ => device,
    };
    let cards = (0..=u8::MAX).take(buses.len()).map(Device::AxclIndex);
    let detected: Vec<_> = is_soc.then_some(Device::AxeraSoc).into_iter().chain(cards).collect();
    let mut results: Vec<_> = wishes.iter().map(|(_, wish)| wish.clone()).collect();
    let mut owners: Vec<(Device, &str)> = Vec::new();

    for is_auto in [false, true] {
        for (result, (name, _)) in results.iter_mut().zip(wishes) {
            let &mut Some(Ok(wish)) = result else { continue };
            let owner = |device| owners.iter().find(|owner| owner.0 == identity(device)).map(|owner| owner.1);
            let given = match wish {
                _ if (wish == Device::Auto) != is_auto => continue,
                Device::Auto if detected.is_empty() => Err("no Axera card or chip was found".into()),
                Device::Auto => (detected.iter().copied().find(|&device| owner(device).is_none()))
                    .ok_or_else(|| "every Axera NPU has another model".into()),
                Device::Cpu | Device::Rknpu => {
                    Err(format!("its device is {wish}, which cannot run compiled Axera graphs"))
                }
                _ => owner(wish).map_or(Ok(wish), |other| Err(format!("{wish} has the model {other} already"))),
            };
            owners.extend(given.iter().map(|&device| (identity(device), *name)));
            *result = Some(given);
        }
    }
    results
}

#[cfg(test)]
mod tests {
    use super::Device::*;
    use super::*;

    fn shared_out(wishes: &[Option<Assignment>], is_soc: bool, buses: &[u8]) -> Vec<String> {
        let wishes: Vec<_> = ["a", "b", "c", "d", "e"].into_iter().zip(wishes.iter().cloned()).collect();
        let show = |result: Assignment| result.map_or_else(|why| why, |device| device.to_string());
        share_out(&wishes, is_soc, buses).into_iter().map(|result| result.map_or("-".into(), show)).collect()
    }

    #[test]
    fn auto_takes_what_the_named_devices_leave_in_file_order() {
        let wishes = [Auto, Auto, AxclBus(3), Auto].map(|device| Some(Ok(device)));
        assert_eq!(
            shared_out(&wishes, true, &[3, 129]),
            ["axera-soc", "axcl:1", "axcl@3", "every Axera NPU has another model"]
        );
        assert_eq!(shared_out(&wishes[1..3], false, &[]), ["no Axera card or chip was found", "axcl@3"]);
    }

    #[test]
    fn a_card_is_the_same_by_either_name() {
        let wishes = [AxclIndex(1), AxclBus(129)].map(|device| Some(Ok(device)));
        assert_eq!(shared_out(&wishes, false, &[3, 129]), ["axcl:1", "axcl@129 has the model a already"]);
    }

    #[test]
    fn a_model_that_it_cannot_run_takes_no_npu() {
        let wishes = [None, Some(Err("refused".into())), Some(Ok(Cpu)), Some(Ok(Auto))];
        let expected = ["-", "refused", "its device is cpu, which cannot run compiled Axera graphs", "axcl:0"];
        assert_eq!(shared_out(&wishes, false, &[3]), expected);
    }
}
