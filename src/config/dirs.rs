//! Where state and the control socket go when the configuration does not say.

use std::ffi::OsString;
use std::path::PathBuf;

const NAME: &str = "promptd";
const SYSTEM_STATE: &str = "/var/lib/promptd";
const SYSTEM_RUNTIME: &str = "/run/promptd";

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Dirs {
    pub state: PathBuf,
    pub runtime: PathBuf,
    /// Where a daemon with no `runtime_dir` may have put its socket, the user's own first.
    pub search: Vec<PathBuf>,
}

impl Dirs {
    pub fn of_this_process() -> Self {
        Self::new(nix::unistd::geteuid().is_root(), |name| std::env::var_os(name))
    }

    pub fn new(is_root: bool, variable: impl Fn(&str) -> Option<OsString>) -> Self {
        // The XDG specification has a relative path ignored.
        let folder = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
        // systemd's variables are inherited, so they may belong to another service that runs `promptd ask`.
        let from_unit = |name| folder(name).filter(|path| path.ends_with(NAME));
        let own = |base: Option<PathBuf>| base.filter(|_| !is_root).map(|base| base.join(NAME));

        let user_state = own(folder("XDG_STATE_HOME").or_else(|| Some(folder("HOME")?.join(".local/state"))));
        let user_runtime = own(folder("XDG_RUNTIME_DIR")).or_else(|| user_state.clone());
        let state = from_unit("STATE_DIRECTORY").or(user_state).unwrap_or_else(|| SYSTEM_STATE.into());
        let runtime = from_unit("RUNTIME_DIRECTORY").or(user_runtime).unwrap_or_else(|| SYSTEM_RUNTIME.into());
        let mut search = vec![runtime.clone(), SYSTEM_RUNTIME.into()];
        search.dedup();
        Self { state, runtime, search }
    }
}
