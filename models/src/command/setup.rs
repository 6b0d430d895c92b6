//! `trtsmith setup`.

use std::fs;
use std::io::Write;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use trtsmith::TensorRt;

const PACKAGE: &str = "tensorrt-rtx-cu13-libs";
const VERSIONS: [(&str, &str); 3] = [("1.5", "1.5.0.114"), ("1.6", "1.6.1.120"), ("1.7", "1.7.1.116")];
const LIBRARY: &str = "tensorrt_rtx_libs/libtensorrt_rtx.so.1";

#[derive(clap::Args)]
pub struct Setup {
    /// The release of TensorRT-RTX
    #[arg(long, default_value = "1.6", value_parser = VERSIONS.map(|(release, _)| release))]
    release: String,
}

impl Setup {
    pub fn run(self, out: &mut impl Write) -> Result<()> {
        let (release, version) = VERSIONS.into_iter().find(|pair| pair.0 == self.release).expect("clap checked it");
        let root = TensorRt::install_folder().context("there is no cache folder; set HOME or XDG_CACHE_HOME")?;
        let folder = root.join(format!("rtx-{release}"));
        if folder.join(LIBRARY).is_file() {
            writeln!(out, "TensorRT-RTX {release} is already installed in {}", folder.display())?;
        } else {
            fs::create_dir_all(&root).with_context(|| format!("cannot create {}", root.display()))?;
            // Installed aside and renamed, so that an interrupted download is never taken for a library.
            let staging = tempfile::Builder::new().prefix(".installing-").tempdir_in(&root)?;
            eprintln!("downloading NVIDIA's {PACKAGE} {version} with pip");
            let mut pip = Command::new("python3");
            pip.args(["-m", "pip", "install", "--no-deps", "--no-user", "--only-binary=:all:", "--target"])
                .arg(staging.path());
            pip.arg(format!("{PACKAGE}=={version}")).env("PIP_ROOT_USER_ACTION", "ignore").stdout(std::io::stderr());
            let status = pip.status().context("cannot run python3, whose pip downloads TensorRT")?;
            ensure!(
                status.success() && staging.path().join(LIBRARY).is_file(),
                "pip could not install {PACKAGE} {version}"
            );
            // Another `setup` may have finished meanwhile.
            if !folder.join(LIBRARY).is_file() {
                let _ = fs::remove_dir_all(&folder);
                fs::rename(staging.path(), &folder).with_context(|| format!("cannot create {}", folder.display()))?;
            }
            writeln!(out, "installed TensorRT-RTX {release} in {}", folder.display())?;
        }
        let licence = folder.join(format!("{}-{version}.dist-info/licenses/LICENSE.txt", PACKAGE.replace('-', "_")));
        Ok(writeln!(out, "It is proprietary, and using it means accepting NVIDIA's licence: {}", licence.display())?)
    }
}
