//! Has the model that would get Rockchip's NPU read a text there and on the CPU.

use std::time::Duration;

use promptd_board::Board;
use promptd_kernels::Pool;
use promptd_model::SingleSequence;
use promptd_model::linear::Catalogue;
use promptd_npu::doctor::Findings;
use promptd_rknn::doctor::ModelTest;
use promptd_rknn::{Options, Target};

use crate::config::{self, Config, Device};
use crate::loader::{self, Allotment, BareDecoder};

/// It is read over and over, to fill the prompt.
const OPENING: &str = "The kitchen light is on, and the front door is locked. It will rain in the afternoon, so the washing \
    should come in before three o'clock. The train to the coast leaves at a quarter past nine and takes two hours.\n";

/// It is new to the model, since the logits for a text that it only has to copy would hide an error.
const ENDING: &str = "Bread needs flour, water, salt and yeast, and an oven that is very hot. While it was baking, the \
    robot turned left at the stairs, waited for the cat to pass, and stopped beside a table near the window.";

pub fn run(
    config: &Config,
    board: &Board,
    allotment: &Allotment,
    catalogue: &Catalogue,
    target: &Target,
    findings: &mut Findings,
) -> ModelTest {
    let model = allotment.config();
    let prepared = Pool::new(board.cpus()).map_err(anyhow::Error::from).and_then(|pool| Ok((pool, ids(allotment)?)));
    let (pool, ids) = match prepared {
        Ok(prepared) => prepared,
        Err(error) => return ModelTest::failed(format!("{error:#}"), findings),
    };
    let mut test = ModelTest::try_ways(target, catalogue, &pool, findings);
    let open = |rknpu: &Options, device: Device| {
        let config = Config { rknpu: rknpu.clone(), ..config.clone() };
        let model = config::Model { device, context: Some(ids.len()), ..model.clone() };
        let plan = loader::plan(&config, vec![(&model, None)], &[], board, &pool, Duration::ZERO).remove(0);
        let BareDecoder { decoder, monitor, .. } = plan.decoder()?;
        match monitor.map(|monitor| monitor.settled()).filter(|npu| npu.device.is_none()) {
            Some(unused) => Err(unused.reason),
            None => Ok(SingleSequence::new(decoder)),
        }
    };
    if let Some(options) = test.options(&config.rknpu) {
        test.compare(&ids, |uses_npu| open(&options, if uses_npu { Device::Rknpu } else { Device::Cpu }), findings);
    }
    test
}

fn ids(allotment: &Allotment) -> anyhow::Result<Vec<u32>> {
    let tokenizer = loader::tokenizer(&allotment.config().path)?;
    let len = ModelTest::TOKENS.min(allotment.context);
    let ending = tokenizer.encode(ENDING);
    let opening = tokenizer.bos().into_iter().chain(tokenizer.encode(OPENING).into_iter().cycle());
    Ok(opening.take(len.saturating_sub(ending.len())).chain(ending).take(len).collect())
}
