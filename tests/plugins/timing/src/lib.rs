//! Functions whose output shows exactly where each timer fired, and functions that emit far more than they take.

#[eddy_sdk::plugin]
mod timing {
    use std::time::Duration;

    #[data]
    struct Event {
        seq: u64,
    }

    #[data]
    struct Fired {
        at: i64,
        seqs: Vec<u64>,
    }

    #[data]
    struct CollectUntilTimer {
        seqs: Vec<u64>,
    }

    /// Emits a key's records and controls ten seconds after the first of them.
    #[process]
    impl CollectUntilTimer {
        fn record(&mut self, event: Event, #[time] time: Timestamp, #[timers] timers: &mut Timers) {
            if self.seqs.is_empty() {
                timers.set(Clock::Event, time + Duration::from_secs(10));
            }
            self.seqs.push(event.seq);
        }

        fn control(&mut self, event: Event) {
            self.seqs.push(event.seq);
        }

        fn timer(&mut self, timer: Timer) -> Fired {
            Fired { at: timer.at.unix_millis() / 1000, seqs: std::mem::take(&mut self.seqs) }
        }
    }

    fn check_event(event: Event) -> Result<Option<Event>, String> {
        match event.seq % 50 {
            7 => Err("rejected".to_owned()),
            13 => Ok(None),
            _ => Ok(Some(event)),
        }
    }

    /// Fails some records and drops some.
    #[convert]
    fn check(event: Event) -> Result<Option<Event>, String> {
        check_event(event)
    }

    #[data]
    struct CheckRemotely;

    /// `check`, after a request for `/SEQ`.
    #[lookup]
    impl CheckRemotely {
        fn request(event: Event) -> Request {
            Request::http("GET", &format!("/{}", event.seq))
        }

        fn reply(event: Event, _: Option<String>) -> Result<Option<Event>, String> {
            check_event(event)
        }
    }

    #[data]
    struct Padded {
        seq: u64,
        padding: String,
    }

    /// All get one key, so that one counter sees them all.
    fn create_padded(seq: u64) -> Keyed<Padded> {
        Keyed::new("all".to_owned(), Padded { seq, padding: "x".repeat(4096) })
    }

    /// Emits `copies` rows of 4 KiB for each record from `seq` `start` on.
    #[convert]
    fn expand(event: Event, #[config] start: u64, #[config] copies: u32) -> Vec<Keyed<Padded>> {
        (0..if event.seq >= start { copies } else { 0 }).map(|_| create_padded(event.seq)).collect()
    }

    #[data]
    struct CountRows {
        count: u64,
    }

    /// Emits its count after every `interval` rows.
    #[process]
    impl CountRows {
        fn record(&mut self, _: Padded, #[config] interval: u64) -> Option<Self> {
            self.count += 1;
            self.count.is_multiple_of(interval).then(|| self.clone())
        }
    }

    #[data]
    struct PaddedCount {
        count: u64,
    }

    #[aggregate]
    impl PaddedCount {
        fn add(&mut self, _: Event) {
            self.count += 1;
        }

        fn merge(&mut self, later: Self) {
            self.count += later.count;
        }

        fn finish(self) -> Keyed<Padded> {
            create_padded(self.count)
        }
    }

    #[data]
    struct Heartbeat {
        count: u64,
    }

    /// Emits a row of 4 KiB every second after a key's record.
    #[process]
    impl Heartbeat {
        fn record(&mut self, _: Event, #[time] time: Timestamp, #[timers] timers: &mut Timers) {
            timers.set(Clock::Event, time + Duration::from_secs(1));
        }

        fn timer(&mut self, timer: Timer, #[timers] timers: &mut Timers) -> Keyed<Padded> {
            timers.set(Clock::Event, timer.at + Duration::from_secs(1));
            self.count += 1;
            create_padded(self.count)
        }
    }
}
