//! Finding the worker, and the LibTorch that it needs.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use anyhow::{Result, anyhow, ensure};

/// The release of PyTorch whose libraries the worker is linked against.
pub const PYTORCH: &str = "2.11.0";

/// A folder with LibTorch's `lib` in it.
#[derive(Debug)]
pub struct LibTorch {
    /// Where it is.
    pub folder: PathBuf,
    /// Such as `2.11.0+cu130`. One that was built from source may not say.
    pub version: Option<String>,
}

impl LibTorch {
    fn at(folder: PathBuf) -> Option<Self> {
        let read = |file| std::fs::read_to_string(folder.join(file)).ok();
        let of_wheel = read("version.py").and_then(|text| {
            let line = text.lines().find(|line| line.starts_with("__version__"))?;
            Some(line.split(['\'', '"']).nth(1)?.to_owned())
        });
        let version = of_wheel.or_else(|| Some(read("build-version")?.trim().to_owned()));
        folder.join("lib").is_dir().then_some(Self { folder, version })
    }

    fn fits(&self) -> bool {
        self.version.as_ref().is_none_or(|own| own.split('+').next() == Some(PYTORCH))
    }
}

/// The first that fits: of this program's Python environment, of `LIBTORCH` now or at the build,
/// or of the Python on the `PATH`.
pub fn libtorch() -> Result<&'static LibTorch> {
    static FOUND: LazyLock<Option<LibTorch>> = LazyLock::new(|| {
        let named = [std::env::var_os("LIBTORCH"), option_env!("LIBTORCH").map(Into::into)];
        let folders = installed().into_iter().chain(named.into_iter().flatten().map(Into::into));
        let mut first = None;
        for own in folders.chain(std::iter::once_with(imported).flatten()).filter_map(LibTorch::at)
        {
            if own.fits() {
                return Some(own);
            }
            first.get_or_insert(own);
        }
        first
    });
    let remedy = format!("`pip install torch=={PYTORCH}` gets it");
    let found = FOUND.as_ref().ok_or_else(|| anyhow!("networks need PyTorch; {remedy}"))?;
    ensure!(
        found.fits(),
        "networks need PyTorch {PYTORCH}, and {} has {}; {remedy}",
        found.folder.display(),
        found.version.as_deref().unwrap_or_default()
    );
    Ok(found)
}

/// Where pip puts PyTorch, if this program is in the same environment's `bin`.
fn installed() -> Vec<PathBuf> {
    let lib =
        std::env::current_exe().ok().and_then(|own| Some(own.parent()?.with_file_name("lib")));
    let pythons = lib.iter().flat_map(|lib| lib.read_dir()).flatten().flatten();
    pythons.map(|python| python.path().join("site-packages/torch")).collect()
}

/// Isolated from the working directory, whose files are not ours to run.
fn imported() -> Option<PathBuf> {
    let program = "import importlib.util as u; print(u.find_spec('torch').origin)";
    let output = Command::new("python3").args(["-c", program]).current_dir("/").output().ok()?;
    Some(Path::new(str::from_utf8(&output.stdout).ok()?.trim_end()).parent()?.to_owned())
}

/// The worker that stands beside this program, with its libraries on its path.
pub fn worker() -> Result<Command> {
    let program = std::env::current_exe()?.with_file_name("pipe-torch");
    ensure!(
        program.exists(),
        "networks need the worker `pipe-torch`, which `cargo install` leaves out; install pipe \
         with `pip install` of its wheel or git URL, or run `make build` in its checkout"
    );
    let others = std::env::var_os("LD_LIBRARY_PATH").filter(|own| !own.is_empty());
    let others = others.iter().flat_map(std::env::split_paths);
    let path = std::env::join_paths([libtorch()?.folder.join("lib")].into_iter().chain(others))?;
    let mut command = Command::new(program);
    command.env("LD_LIBRARY_PATH", path);
    // LibTorch's idle threads would spin for milliseconds on the cores that the convolutions need.
    if std::env::var_os("GOMP_SPINCOUNT").is_none() {
        command.env("GOMP_SPINCOUNT", "3000");
    }
    Ok(command)
}
