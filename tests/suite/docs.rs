//! The docs say what the product does: their jobs are valid, their links lead somewhere, and what is generated is fresh.

use std::path::{Path, PathBuf};

use crate::harness::{Dir, readings, regulated, repo};

fn files(directory: &str, extension: &str) -> Vec<PathBuf> {
    let paths = walkdir::WalkDir::new(repo().join(directory)).into_iter().map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|found| found == extension)).collect()
}

fn pages() -> Vec<PathBuf> {
    [files("docs", "md"), files("wit", "md"), files("bench", "md"), vec![repo().join("README.md")]].concat()
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(repo().join(path)).unwrap()
}

/// The blocks of TOML that are whole jobs.
fn jobs(page: &str) -> Vec<String> {
    let blocks = page.split("```toml\n").skip(1).map(|rest| rest.split("```").next().unwrap().to_owned());
    blocks.filter(|block| block.contains("[sources.") && block.contains("[sinks.")).collect()
}

#[test]
fn every_job_in_the_docs_is_valid() {
    let mut checked = 0;
    for page in pages() {
        for job in jobs(&read(&page)) {
            let dir = Dir::with_job(&job);
            let variables = job.split("${").skip(1).filter_map(|rest| rest.split_once('}')).map(|(name, _)| name);
            let unset = variables.filter(|name| !name.contains(":-") && *name != "PLUGINS");
            let value = |name: &str| if name.contains("URL") { "http://127.0.0.1:1" } else { "a.b.jsonl" };
            let ran = unset.fold(dir.eddy("check job.toml"), |eddy, name| eddy.env(name, value(name))).run();
            assert_eq!(ran.code, Some(0), "{}:\n{job}\n{}", page.display(), ran.stderr);
            checked += 1;
        }
    }
    assert!(checked > 8);
}

#[test]
fn the_jobs_that_need_no_service_run() {
    let input = readings(30_000, 3, 1);
    let run = |page: &str| {
        let dir = Dir::with_job(&jobs(&read(page))[0]);
        let ran = dir.write("rows.csv", "a\n1\n").eddy("run job.toml").feed(&input).ok();
        (dir, ran)
    };
    assert!(run("docs/concepts.md").1.json() == regulated(&input));
    assert_eq!(run("docs/windows.md").1.json().len(), 3);
    assert_eq!(run("docs/jobs.md").0.read("rows.jsonl"), "{\"a\":\"1\"}\n");
    assert!(run("docs/checkpoints.md").0.path("state/head").exists());
    let (dir, _) = run("docs/connectors/file-sink.md");
    assert_eq!((dir.count_lines("all.csv"), dir.count_lines("parts/rows-000001.jsonl")), (30_001, 30_000));
}

#[test]
fn the_readme_shows_what_its_example_prints() {
    let printed = Dir::new().eddy("run").arg(repo().join("examples/thermostat/job.toml")).ok().stdout;
    let readme = read("README.md");
    let shown: Vec<_> = readme.lines().filter(|line| line.starts_with("{\"timestamp\"")).collect();
    assert!(!shown.is_empty() && printed.contains(&shown.join("\n")));
}

#[test]
fn the_reference_and_the_schema_are_those_of_the_binary() {
    for (file, args) in [
        ("docs/job-reference.md", "schema --markdown"),
        ("docs/job.schema.json", "schema"),
        ("docs/functions.md", "schema --functions"),
    ] {
        assert!(read(file) == Dir::new().eddy(args).ok().stdout, "run `eddy {args} > {file}`");
    }
}

#[test]
fn every_link_leads_somewhere() {
    for page in pages() {
        let text = read(&page);
        for link in text
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains(['/', ' ']) || !link.contains(':'))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            assert!(target.exists() || !link.contains('.'), "{} links to {link}", page.display());
            let slug = |line: &str| {
                line.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['`', ',', '\''], "")
            };
            let has_anchor = || read(&target).lines().any(|line| line.starts_with('#') && slug(line) == anchor);
            assert!(anchor.is_empty() || has_anchor(), "{} links to {link}", page.display());
        }
    }
}
