//! Makes a new plugin's directory from what is embedded in the binary, so that it needs no checkout and no registry.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};

use super::{LANGUAGES, files};

/// The job, its input and its test case, which are the same in every language.
static COMMON: Dir = include_dir!("$CARGO_MANIFEST_DIR/embedded/template");

const MAX_NAME: usize = 64;

/// The languages that [`scaffold`] takes.
pub fn languages() -> impl Iterator<Item = &'static str> {
    LANGUAGES.iter().map(|language| language.name())
}

/// Fills `directory`, which must be absent or empty, with a working plugin, a job, sample input and a test case.
pub fn scaffold(name: &str, language: &str, directory: &Path) -> Result<()> {
    let plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-' || letter == '_';
    ensure!(
        name.starts_with(|first: char| first.is_ascii_alphabetic())
            && name.chars().all(plain)
            && name.len() <= MAX_NAME,
        "{name:?} cannot name a plugin: use up to {MAX_NAME} letters, digits, `-` and `_`, starting with a letter"
    );
    let language = LANGUAGES.iter().find(|known| known.name() == language).with_context(|| {
        format!("{language:?} is not one of the languages: {}", languages().collect::<Vec<_>>().join(", "))
    })?;
    let vacant = !directory.exists() || fs::read_dir(directory).is_ok_and(|mut entries| entries.next().is_none());
    ensure!(vacant, "{} already exists; choose another name", directory.display());

    for template in [&COMMON, language.starter()] {
        for (path, contents) in files::embedded(template) {
            files::write(&directory.join(path), String::from_utf8_lossy(contents).replace("{{name}}", name))?;
        }
    }
    language.copy_sdk(&directory.join("sdk"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_a_non_empty_directory() {
        let directory = tempfile::tempdir().unwrap();
        fs::write(directory.path().join("job.toml"), "mine").unwrap();
        let error = scaffold("a", "c", directory.path()).unwrap_err();
        assert!(error.to_string().contains("already exists"), "{error}");
        assert_eq!(fs::read_to_string(directory.path().join("job.toml")).unwrap(), "mine");
    }

    #[test]
    fn rejects_a_name_that_would_break_the_job() {
        let directory = tempfile::tempdir().unwrap();
        for name in ["", "a.b", "a\"", "1a", "a b", "é"] {
            assert!(scaffold(name, "c", directory.path()).is_err(), "{name:?}");
        }
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 0);
    }
}
