//! Functions that misbehave, for testing the sandbox.
//!
//! Each takes rows with a `seq` and passes them on. It misbehaves on the row whose `seq` is the config's `at`, or
//! on every row if there is no `at`.

#[eddy_sdk::plugin]
mod faulty {
    use std::hint::black_box;
    use std::time::Duration;

    const MEGABYTE: usize = 1 << 20;

    #[data]
    struct Row {
        seq: u64,
    }

    impl Row {
        fn is(&self, at: Option<u64>) -> bool {
            at.is_none_or(|at| at == self.seq)
        }
    }

    #[convert]
    fn pass(row: Row) -> Row {
        row
    }

    /// Panics with "gave up at SEQ".
    #[convert]
    fn panic(row: Row, #[config] at: Option<u64>) -> Row {
        assert!(!row.is(at), "gave up at {}", row.seq);
        row
    }

    /// Returns the error "refused SEQ".
    #[convert]
    fn fail(row: Row, #[config] at: Option<u64>) -> Result<Row, String> {
        if row.is(at) { Err(format!("refused {}", row.seq)) } else { Ok(row) }
    }

    /// Exits the process.
    #[convert]
    fn exit(row: Row, #[config] at: Option<u64>) -> Row {
        if row.is(at) {
            std::process::exit(1);
        }
        row
    }

    /// Loops forever.
    #[convert]
    fn spin(row: Row, #[config] at: Option<u64>) -> Row {
        while black_box(&row).is(at) {}
        row
    }

    /// Recurses forever.
    #[convert]
    fn recurse(row: Row, #[config] at: Option<u64>) -> Row {
        fn descend(depth: u64) -> u64 {
            if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
        }
        if row.is(at) {
            black_box(descend(0));
        }
        row
    }

    /// Sleeps for 60 seconds.
    #[convert]
    fn sleep(row: Row, #[config] at: Option<u64>) -> Row {
        if row.is(at) {
            std::thread::sleep(Duration::from_secs(60));
        }
        row
    }

    /// Leaks a megabyte.
    #[convert]
    fn leak(row: Row, #[config] at: Option<u64>) -> Row {
        if row.is(at) {
            black_box(vec![1u8; MEGABYTE].leak());
        }
        row
    }

    /// Allocates without end.
    #[convert]
    fn hog(mut row: Row, #[config] at: Option<u64>) -> Row {
        while black_box(&row).is(at) {
            row = leak(row, None);
        }
        row
    }

    /// Writes `lines` lines of a kilobyte to the log, and as many to stdout and to stderr.
    #[convert]
    fn flood(
        row: Row,
        #[config] at: Option<u64>,
        #[config]
        #[default(10_000)]
        lines: u32,
    ) -> Row {
        if row.is(at) {
            let line = "x".repeat(1024);
            for _ in 0..lines {
                log::warn!("{line}");
                println!("{line}");
                eprintln!("{line}");
            }
        }
        row
    }

    #[data]
    struct Padded {
        seq: u64,
        padding: String,
    }

    /// Gives `copies` records, each padded with `bytes` bytes.
    #[convert]
    fn huge(
        row: Row,
        #[config] at: Option<u64>,
        #[config] bytes: u32,
        #[config]
        #[default(1)]
        copies: u32,
    ) -> Vec<Padded> {
        let (bytes, copies) = if row.is(at) { (bytes, copies) } else { (0, 1) };
        vec![Padded { seq: row.seq, padding: "x".repeat(bytes as usize) }; copies as usize]
    }

    /// What the plugin could reach.
    #[data]
    struct Reach {
        read: bool,
        wrote: bool,
        connected: bool,
        environment: Vec<String>,
        arguments: Vec<String>,
    }

    /// Tries to read the file `path`, to write `path.written`, and to connect to `port` on loopback.
    #[convert]
    fn escape(_: Row, #[config] path: &str, #[config] port: u16) -> Reach {
        Reach {
            read: std::fs::read(path).is_ok(),
            wrote: std::fs::write(format!("{path}.written"), "x").is_ok(),
            connected: std::net::TcpStream::connect((std::net::Ipv4Addr::LOCALHOST, port)).is_ok(),
            environment: std::env::vars().map(|(name, _)| name).collect(),
            arguments: std::env::args().collect(),
        }
    }

    /// A trigger that panics.
    #[trigger]
    fn panicking_trigger(row: Row, #[config] at: Option<u64>) -> bool {
        panic(row, at);
        false
    }

    #[data]
    struct Counted {
        seq: u64,
        count: u64,
    }

    #[data]
    struct Counter {
        count: u64,
    }

    /// Counts each key's rows. On `panic_at` and `fail_at` it gives up after it has counted the row.
    #[process]
    impl Counter {
        fn record(
            &mut self,
            row: Row,
            #[config] panic_at: Option<u64>,
            #[config] fail_at: Option<u64>,
        ) -> Result<Counted, String> {
            self.count += 1;
            assert!(panic_at != Some(row.seq), "gave up at {}", row.seq);
            if fail_at == Some(row.seq) {
                return Err(format!("refused {}", row.seq));
            }
            Ok(Counted { seq: row.seq, count: self.count })
        }
    }

    #[data]
    struct MisuseEntries;

    /// Inserts each `seq` into a set, and gives the set's size. Rows 1 to 8 then misuse the import `entries`.
    #[process]
    impl MisuseEntries {
        fn record(row: Row, #[state] members: &mut SetState<u64>) -> Counted {
            use eddy_sdk::glue::bindings::eddy::plugin::entries;

            members.insert(&row.seq);
            match row.seq {
                1 => entries::clear(u32::MAX, 0),
                2 => entries::clear(0, 1),
                3 => _ = entries::put(0, 0, &[0; 7], &[]),
                4 => _ = entries::put(0, 0, &[0; 8], &[1]),
                5 => _ = entries::scan(0, 0, &[], None, false, 0),
                6 => _ = entries::scan(0, 0, &[], None, false, 1025),
                7 => _ = entries::scan(0, 0, &[], Some(&[0; 4098]), false, 1),
                8 => while members.contains(&row.seq) {},
                _ => {}
            }
            Counted { seq: row.seq, count: members.len() }
        }
    }

    #[convert]
    fn count_entries(_: Row) -> u64 {
        eddy_sdk::glue::bindings::eddy::plugin::entries::count(0, 0)
    }
}
