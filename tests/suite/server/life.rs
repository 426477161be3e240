//! Plugins and jobs from upload to removal, and across crashes.

use serde_json::json;

use super::{COPY, FEEDBACK, Server};
use crate::harness::{readings, regulated, repo, wait_until};

#[test]
fn a_job_goes_from_upload_to_removal() {
    let server = Server::start(&FEEDBACK.replace("${PLUGINS}/regulator", "regulator@1"));
    let (dir, input) = (&server.dir, readings(4000, 10, 1));
    let parts: Vec<_> =
        input.split_inclusive('\n').collect::<Vec<_>>().chunks(1000).map(|part| part.concat()).collect();
    server.eddy("job submit job.toml").run().exits(2).says("job.toml:3: plugins.regulator: regulator@1 has not been");
    server.eddy("plugin upload").arg(repo().join("plugins/regulator")).arg("regulator@1").ok();
    dir.append("in.jsonl", &parts[0]);
    assert_eq!(server.eddy("job submit job.toml").ok().stdout, "feedback is running, at version 1\n");
    server.eddy("job submit job.toml").run().exits(2).says("there is a job `feedback` already");
    server.until_lines("out.jsonl", 1000);

    // A followed key's first line is its saved state, and so tells that the tap is on.
    server.eddy("job pause feedback").ok();
    dir.append("in.jsonl", &parts[1]);
    let mut tap = server.eddy("job tap feedback adjust --key sensor-00003 --rate 1000").spawn();
    tap.until("the tap is on", |tap| tap.stdout().starts_with("state    sensor-00003  {\"state\":{\"factor\":"));
    assert_eq!(
        (server.json("job status feedback")["state"].as_str(), dir.count_lines("out.jsonl")),
        (Some("paused"), 1000)
    );
    server.eddy("job resume feedback").ok();
    server.until_lines("out.jsonl", 2000);

    let updated = server.json("job update job.toml --set checkpoint.interval=50ms");
    assert_eq!((&updated["version"], &updated["changes"]), (&json!(2), &json!(["added checkpoint"])));
    dir.append("in.jsonl", &parts[2]);
    server.until_lines("out.jsonl", 3000);
    assert!(server.eddy("job rollback feedback").ok().stdout.contains("went from version 2 to 1"));
    dir.append("in.jsonl", &parts[3]);
    server.until_lines("out.jsonl", 4000);
    // Each of the three runs shows the key's first record.
    let firsts = parts[1..].iter().map(|part| part.lines().find(|line| line.contains("sensor-00003")).unwrap());
    for first in firsts.map(|line| format!("\"seq\":{},", line.parse::<serde_json::Value>().unwrap()["seq"])) {
        tap.until(&first, |tap| tap.stdout().contains(&first));
    }

    assert!(server.eddy("job list").ok().stdout.contains("feedback  running        1"));
    assert!(server.eddy("job logs feedback").ok().stdout.contains("info  version 2 has replaced version 1"));
    server.eddy("plugin remove regulator@1").run().exits(2).says("in use by `feedback`");
    server.eddy("job remove feedback").ok();
    assert!(tap.wait().ok().stdout.contains("out      sensor-00003  {\"id\":\"sensor-00003\""));
    server.eddy("plugin remove regulator@1").ok();
    assert_eq!((server.json("job list"), server.json("plugin list")), (json!([]), json!([])));
    assert_eq!(dir.json("out.jsonl"), regulated(&input));
    for (directory, files) in [("data/jobs", 0), ("data/compiled", 0), ("data/plugins", 1)] {
        assert_eq!(std::fs::read_dir(dir.path(directory)).unwrap().count(), files, "{directory}");
    }
}

#[test]
fn the_manuals_first_example_works() {
    let (server, manual) = (Server::start(FEEDBACK), std::fs::read_to_string(repo().join("docs/server.md")).unwrap());
    let commands: Vec<_> =
        manual.split("```").nth(1).unwrap().lines().filter(|it| it.starts_with("eddy job")).collect();
    assert_eq!(commands.len(), 6);
    for command in commands {
        let mut running = server.eddy(&command["eddy ".len()..]).spawn();
        wait_until(command, || {
            server.dir.append("in.jsonl", "{\"id\":\"sensor-00042\",\"seq\":0,\"value\":70}\n");
            running.has_exited()
        });
        running.wait().ok();
    }
}

#[test]
fn output_is_exact_however_often_the_server_is_killed() {
    let (mut server, input) = (Server::start(FEEDBACK), readings(60_000, 100, 2));
    server.eddy("job submit job.toml --set checkpoint.interval=20ms").ok();
    let mut random = fastrand::Rng::with_seed(2);
    for (round, part) in input.split_inclusive('\n').collect::<Vec<_>>().chunks(10_000).enumerate() {
        server.dir.append("in.jsonl", part.concat());
        server.until_lines("out.jsonl", round * 10_000 + random.usize(1..5000));
        // Some kills come in the middle of an update.
        let update = server.eddy(&format!("job update job.toml --set checkpoint.interval={}ms", 21 + round)).spawn();
        std::thread::sleep(std::time::Duration::from_millis(random.u64(..200)));
        server.crash();
        update.finish();
    }
    server.until("feedback", "running");
    server.until_lines("out.jsonl", 60_000);
    server.process.take().unwrap().stop().ok();
    assert_eq!(server.dir.json("out.jsonl"), regulated(&input));
}

#[test]
fn paused_and_finished_jobs_stay_so_until_resumed() {
    let mut server = Server::start(COPY);
    server.dir.append("in.jsonl", "1\n");
    server.eddy("job submit job.toml").ok();
    let once = "job submit job.toml --wait --set name=once --set sources.lines.follow=false";
    server.eddy(once).run().exits(2).says("the job `copy` writes");
    assert_eq!(server.json(&format!("{once} --set sinks.out.path=once.jsonl"))["records"], 1);
    server.until_lines("out.jsonl", 1);
    server.eddy("job pause copy").ok();
    server.dir.append("in.jsonl", "2\n");
    server.crash();
    let states: Vec<_> = server.json("job list").as_array().unwrap().iter().map(|job| job["state"].clone()).collect();
    assert_eq!(states, ["paused", "finished"]);
    for (job, file) in [("copy", "out.jsonl"), ("once", "once.jsonl")] {
        assert_eq!(server.dir.read(file), "1\n");
        server.eddy(&format!("job resume {job}")).ok();
        server.until_lines(file, 2);
        assert_eq!(server.dir.read(file), "1\n2\n");
    }
}

#[test]
fn a_failed_job_says_why_and_restarts_until_it_is_fixed() {
    let mut server = Server::start(COPY);
    server.dir.append("in.jsonl", "1\n{oops\n3\n");
    server.eddy("job submit job.toml --wait").run().exits(1).says("has failed");
    wait_until("it has restarted", || server.json("job status copy")["restarts"].as_u64() > Some(0));
    let status = server.until("copy", "failed");
    assert!(status["failure"]["cause"].as_str().unwrap().contains("line 2"), "{status}");
    assert_eq!(status["recent_errors"][0]["payload"], "{oops");

    let rejects = "sinks.rejects = { type = 'file', inputs = ['lines.errors'], path = 'rejects.jsonl' }";
    server.dir.append("job.toml", rejects);
    assert!(server.json("job update job.toml")["is_applied"] == true);
    server.until_lines("rejects.jsonl", 1);
    server.until_lines("out.jsonl", 2);
    assert_eq!(server.dir.read("out.jsonl"), "1\n3\n");
    server.process.take().unwrap().stop().ok();
    server.boot();
    let status = server.until("copy", "running");
    assert_eq!((&status["version"], &status["failure"]["version"]), (&json!(2), &json!(1)));
    assert_eq!((&status["errors"], status["recent_errors"].as_array().unwrap().len()), (&json!(1), 1));
}

#[test]
fn a_job_that_cannot_start_leaves_nothing_behind() {
    let server = Server::start(COPY);
    server.dir.write("out.jsonl", "precious\n");
    server.eddy("job submit job.toml").run().exits(2).says("if_exists");
    assert_eq!((server.json("job list"), server.dir.read("out.jsonl")), (json!([]), "precious\n".to_owned()));
    server.eddy("job submit job.toml --set sinks.out.path=other.jsonl").ok();
}

#[test]
fn a_corrupt_job_does_not_keep_the_others_from_resuming() {
    let mut server = Server::start(COPY);
    server.eddy("job submit job.toml").ok();
    server.eddy("job submit job.toml --set name=broken --set sinks.out.path=other.jsonl").ok();
    server.dir.write("data/jobs/broken/job.json", "{");
    server.crash();
    server.until("copy", "running");
    assert!(server.process().stderr().contains("cannot load the job `broken`"));
    assert!(server.dir.path("data/jobs/broken/state/head").exists());
}

#[test]
fn only_eddy_plugins_are_stored_and_a_name_keeps_its_meaning() {
    let server = Server::start("");
    let upload = |source: &str, name| server.eddy("plugin upload").arg(repo().join(source)).arg(name).run();
    upload("plugins/regulator", "rules@1").ok();
    upload("plugins/regulator", "rules@1").ok();
    upload("plugins/regulator", "alias@1").ok();
    upload("plugins/enrich", "rules@1").exits(2).says("already another plugin");
    upload("plugins/enrich", "../rules@1").exits(2).says("name@version");
    server.api("PUT /api/plugins/..%2Fx@1", "").is(422, "name@version");

    let compiled = std::fs::read_dir(server.dir.path("data/compiled")).unwrap().next().unwrap().unwrap().path();
    server.eddy("plugin upload").arg(compiled).arg("native@1").run().exits(2).says("not a WebAssembly file");
    server.dir.write("empty.wasm", b"\0asm\x0d\0\x01\0");
    server.eddy("plugin upload empty.wasm").run().exits(2).says("not an Eddy plugin");

    server.eddy("plugin remove alias@1").ok();
    server.eddy("plugin remove alias@1").run().exits(2).says("there is no plugin");
    let stored = server.json("plugin list");
    assert_eq!((stored.as_array().unwrap().len(), &stored[0]["name"]), (1, &json!("rules@1")));
    assert!(server.dir.path(&format!("data/plugins/{}.wasm", stored[0]["digest"].as_str().unwrap())).exists());
    assert_eq!(std::fs::read_dir(server.dir.path("data/compiled")).unwrap().count(), 1);
}

#[test]
fn a_job_can_be_submitted_as_toml() {
    let server = Server::start("");
    server.dir.append("in.jsonl", "1\n");
    let submit = |toml: &str| server.api("POST /api/jobs", &json!({ "toml": toml }).to_string());
    let wrong = submit(&COPY.replace("follow", "folow")).is(422, "did you mean `follow`");
    assert_eq!(wrong.json()["mistakes"][0]["path"], "sources.lines.folow");
    submit(&format!("{COPY}\nlimits.x = {}1{}", "[".repeat(60), "]".repeat(60))).is(422, "nested too deeply");
    server.api("POST /api/jobs", "{\"tmol\": 1}").is(400, "unknown field");
    submit(COPY).is(201, "\"running\"");
    server.until_lines("out.jsonl", 1);
}
