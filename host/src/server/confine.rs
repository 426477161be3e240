//! Keeps a submitted job to what the operator allows: once when it is checked, and again at each use of a file.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::config::{Diagnostics, Document, Job, Period, Setting, Size, ValidationErrors, Value};
use crate::connectors::registry::get_node_capabilities;
use crate::formats::framing::unsupported::get_url_scheme;
use crate::io::confinement::Confinement;
use crate::io::filesystem::{Disk, DiskFile};
use crate::runtime::CompiledJob;

const MAX_PLUGIN_TIME: Period = Period::millis(60_000);

/// Checking a job calls its plugins under its own limits, so these must be judged first.
pub(super) fn check_limits(document: &Document, job_memory: Size) -> Result<(), ValidationErrors> {
    let (Job { limits, state, .. }, mut diagnostics) =
        (Job::read(document, &mut Diagnostics::default()), Diagnostics::default());
    if state.memory.is_some_and(|size| size > job_memory) {
        diagnostics.add("state.memory", format!("a whole job may have {job_memory} on this server"));
    }
    for (name, size) in [("plugin_memory", limits.plugin_memory), ("plugin_output", limits.plugin_output)] {
        if size > job_memory && document.root.descend(["limits", name]).is_some() {
            diagnostics.add(&format!("limits.{name}"), format!("a whole job may have {job_memory} on this server"));
        }
    }
    for (name, time) in [("plugin_time", limits.plugin_time), ("stop_time", limits.stop_time)] {
        if time > MAX_PLUGIN_TIME {
            diagnostics.add(&format!("limits.{name}"), format!("a server allows {MAX_PLUGIN_TIME} at most"));
        }
    }
    if diagnostics.is_empty() { Ok(()) } else { Err(document.locate_errors(diagnostics)) }
}

pub(super) fn check_reach(compiled_job: &CompiledJob, confinement: &Confinement) -> Result<(), ValidationErrors> {
    let mut diagnostics = Diagnostics::default();
    for node in compiled_job.job.nodes.iter().filter(|node| get_node_capabilities(node).standard_stream.is_some()) {
        let problem = format!("a job on a server has no {}", node.type_name);
        diagnostics.add(&node.section.path("type"), problem).fix("use a file, and `eddy job tap` to look at records");
    }
    for (field_path, path) in &compiled_job.paths {
        let setting = compiled_job.document.root.descend(field_path.split('.'));
        if setting.is_some_and(names_home) {
            diagnostics.add(field_path, "a job on a server has no `~`").fix("write the whole path");
        } else if get_url_scheme(path).is_some() {
            let problem = "a job on a server cannot use object storage, which would take the server's own credentials";
            diagnostics.add(field_path, problem).fix("run it with `eddy run`, or use a local path");
        } else if path.starts_with("/proc") || (path.starts_with("/dev") && !path.starts_with("/dev/shm")) {
            diagnostics.add(field_path, "a job on a server cannot use devices, or the server's own streams");
        } else if let Err(cause) = confinement.check_path_access(path) {
            diagnostics.add(field_path, cause.to_string()).fix("move it, or start the server with `--allow DIR`");
        }
    }
    if diagnostics.is_empty() { Ok(()) } else { Err(compiled_job.document.locate_errors(diagnostics)) }
}

fn names_home(setting: &Setting) -> bool {
    match &setting.value {
        Value::Text(text) | Value::Bare(text) => Path::new(text).starts_with("~"),
        Value::List(items) => items.iter().any(names_home),
        _ => setting.entries().iter().any(|(_, child)| names_home(child)),
    }
}

/// Asks about each path as it is used, since a link may have been made after the job was checked.
pub(super) struct ConfinedDisk {
    pub disk: Arc<dyn Disk>,
    pub confinement: Arc<Confinement>,
    /// The job's own state directory, which no path that it names can be in.
    pub state: PathBuf,
}

impl ConfinedDisk {
    fn at(&self, path: &Path) -> io::Result<&dyn Disk> {
        if !path.starts_with(&self.state) {
            self.confinement
                .check_path_access(path)
                .map_err(|cause| io::Error::new(io::ErrorKind::PermissionDenied, cause))?;
        }
        Ok(&*self.disk)
    }
}

impl Disk for ConfinedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn DiskFile>> {
        self.at(path)?.open(path)
    }

    fn size(&self, path: &Path) -> io::Result<Option<u64>> {
        self.at(path)?.size(path)
    }

    fn read(&self, path: &Path, range: Range<u64>) -> io::Result<Vec<u8>> {
        self.at(path)?.read(path, range)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.at(dir)?.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from).and(self.at(to))?.rename(from, to)
    }

    fn link(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.at(from).and(self.at(to))?.link(from, to)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir)?.remove_dir(dir)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.at(path)?.remove(path)
    }

    fn make_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir)?.make_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.at(dir)?.sync_dir(dir)
    }

    fn get_attribute(&self, path: &Path, name: &str) -> Option<Vec<u8>> {
        self.at(path).ok()?.get_attribute(path, name)
    }

    fn set_attribute(&self, path: &Path, name: &str, value: &[u8]) {
        self.at(path).into_iter().for_each(|disk| disk.set_attribute(path, name, value));
    }
}
