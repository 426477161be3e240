//! Builds a Go plugin, which is the main package at the root of a module, with Go's own compiler.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use include_dir::{Dir, include_dir};

use super::{Build, Language, component, files, tool};

static SDK: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/go");

const INSTALL: &str = "install Go 1.24 or later from https://go.dev/dl";
/// `timetzdata` embeds the time zone database for `time.LoadLocation`.
const FLAGS: [&str; 5] = ["-tags=timetzdata", "-buildmode=c-shared", "-trimpath", "-buildvcs=false", "-ldflags=-s"];
/// For `go list`: the files of the packages that can be edited, which are those with no version.
const EDITABLE_FILES: &str = r#"{{with .Module}}{{if not (or .Replace .).Version}}{{.GoMod}}
{{if not .Main}}{{$.Dir}}{{end}}
{{range $.GoFiles}}{{$.Dir}}/{{.}}
{{end}}{{range $.EmbedFiles}}{{$.Dir}}/{{.}}
{{end}}{{end}}{{end}}"#;

pub struct Go;

impl Language for Go {
    fn name(&self) -> &'static str {
        "go"
    }

    fn marker(&self) -> &'static str {
        "a directory with a go.mod"
    }

    fn claims(&self, source: &Path) -> bool {
        source.join("go.mod").is_file()
    }

    fn recipe(&self, recipe: &mut blake3::Hasher) {
        component::recipe(recipe.update(FLAGS.concat().as_bytes()));
    }

    fn sources(&self, source: &Path) -> Result<Vec<PathBuf>> {
        files::with_extensions(source, &["go", "mod", "sum"])
    }

    fn build(&self, build: &Build) -> Result<Vec<PathBuf>> {
        let go = |action: &str| {
            let mut go = Command::new("go");
            go.current_dir(&build.source).env("GOOS", "wasip1").env("GOARCH", "wasm").arg(action);
            go
        };
        tool::run(go("build").args(FLAGS).arg("-o").arg(&build.output), INSTALL)?;
        component::wrap(&build.output)?;
        let editable = tool::output(go("list").args(["-buildvcs=false", "-deps", "-f", EDITABLE_FILES]), INSTALL)?;
        Ok(editable.lines().filter(|line| !line.is_empty()).map(PathBuf::from).collect())
    }

    fn starter(&self) -> &'static Dir<'static> {
        SDK.get_dir("template").expect("it is embedded")
    }

    fn copy_sdk(&self, directory: &Path) -> Result<()> {
        let mut package = SDK.files().filter(|file| !file.path().to_string_lossy().ends_with("_test.go"));
        package.try_for_each(|file| files::write(&directory.join(file.path()), file.contents()))
    }
}
