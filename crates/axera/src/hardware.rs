//! What the kernel tells of Axera's NPUs.

use std::io;
use std::path::PathBuf;

use promptd_board::Board;
use promptd_board::Sysroot;

const PCI_DEVICES: &str = "sys/bus/pci/devices";
const PCI_ID: [(&str, &str); 2] = [("vendor", "0x1f4b"), ("device", "0x0650")];

const CARD_NODES: [&str; 3] = ["dev/axcl_host", "dev/msg_userdev", "dev/ax_mmb_dev"];
const SOC_NODES: [&str; 3] = ["dev/npu", "dev/ax_sys", "dev/ax_cmm"];

#[derive(Clone, Debug)]
pub struct Hardware {
    /// Whether the board's own chip is one.
    pub is_soc: bool,
    /// In the order of their buses.
    pub cards: Vec<Card>,
    sysroot: Sysroot,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Card {
    pub bus: u8,
    /// As `lspci -D` prints it.
    pub address: String,
}

impl Hardware {
    pub fn find(board: &Board) -> Self {
        let sysroot = board.sysroot();
        let card = |address: String| {
            let has = |(file, id): (&str, &str)| {
                sysroot.text(format!("{PCI_DEVICES}/{address}/{file}")).is_some_and(|text| text == id)
            };
            let bus = u8::from_str_radix(address.rsplit(':').nth(1)?, 16).ok()?;
            PCI_ID.into_iter().all(has).then_some(Card { bus, address })
        };
        let devices = sysroot.path(PCI_DEVICES).read_dir().into_iter().flatten().flatten();
        let mut cards: Vec<_> = devices.filter_map(|entry| card(entry.file_name().into_string().ok()?)).collect();
        cards.sort();
        Self { is_soc: board.profile().axera_chip.is_some(), cards, sysroot: sysroot.clone() }
    }

    /// What stands for the card on `bus`, or else for the chip's own NPU, to every user of the machine.
    pub fn node(&self, bus: Option<u32>) -> Option<PathBuf> {
        let Some(bus) = bus else { return Some(self.sysroot.path(SOC_NODES[0])).filter(|node| node.exists()) };
        let card = self.cards.iter().find(|card| u32::from(card.bus) == bus)?;
        Some(self.sysroot.path(format!("{PCI_DEVICES}/{}", card.address)))
    }

    /// The first device node that this user cannot open, of those that cards need or those that the chip does.
    pub fn closed_node(&self, of_cards: bool) -> Option<(String, io::Error)> {
        let nodes = if of_cards { CARD_NODES } else { SOC_NODES };
        let access = nix::unistd::AccessFlags::R_OK | nix::unistd::AccessFlags::W_OK;
        let closed =
            |node| Some((format!("/{node}"), nix::unistd::access(&self.sysroot.path(node), access).err()?.into()));
        nodes.into_iter().find_map(closed)
    }

    /// The total and the free bytes of the chip's CMM, now.
    pub fn soc_memory(&self) -> Option<(u64, u64)> {
        let text = self.sysroot.text("proc/ax_proc/mem_cmm_info")?;
        let line = text.lines().rfind(|line| line.contains("total size=") && line.contains("remain="))?;
        let bytes = |key| line.split_once(key)?.1.split_once("KB")?.0.trim().parse::<u64>().ok()?.checked_mul(1024);
        bytes("total size=").zip(bytes("remain="))
    }
}
