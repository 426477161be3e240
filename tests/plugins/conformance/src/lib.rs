//! The functions of `README.md`, in Rust.

#[eddy_sdk::plugin]
mod conformance {
    use std::collections::BTreeMap;
    use std::hint::black_box;
    use std::time::{Duration, Instant, UNIX_EPOCH};

    use eddy_sdk::{Date, Decimal};

    #[data]
    struct Item {
        id: String,
        n: i64,
    }

    impl Item {
        fn check(&self) -> Result<()> {
            match self.id.as_str() {
                "error" => return Err(format!("refused {}", self.n).into()),
                "panic" => panic!("gave up at {}", self.n),
                "spin" => while black_box(true) {},
                "log" => log::warn!("saw {}", self.n),
                _ => {}
            }
            Ok(())
        }
    }

    #[data]
    struct Point {
        x: f64,
        y: f64,
    }

    #[data(rename_all = "lowercase")]
    enum Color {
        Red,
        Green,
    }

    #[data]
    struct Everything {
        flag: bool,
        signed: i64,
        unsigned: u64,
        number: f64,
        text: String,
        blob: Bytes,
        at: Timestamp,
        any: Json,
        maybe: Option<String>,
        list: Vec<i64>,
        map: BTreeMap<String, f64>,
        points: Vec<Point>,
        color: Color,
        #[rename("type")]
        #[default("plain")]
        kind: String,
    }

    /// Gives its input back.
    #[convert]
    fn echo(everything: Everything) -> Everything {
        everything
    }

    #[convert]
    fn upper(text: &str) -> String {
        text.to_ascii_uppercase()
    }

    #[convert]
    fn reverse(bytes: &[u8]) -> Vec<u8> {
        bytes.iter().rev().copied().collect()
    }

    #[convert]
    fn wrap(value: Json) -> Json {
        Json(serde_json::json!({ "got": value }))
    }

    #[data]
    struct Sample {
        now: Timestamp,
        elapsed_millis: f64,
        random: String,
    }

    #[convert]
    fn sample_environment(_: Json) -> Result<Sample> {
        let start = Instant::now();
        std::thread::sleep(Duration::from_millis(30));
        let now = Timestamp::from_unix_micros(UNIX_EPOCH.elapsed()?.as_micros().try_into()?);
        // The standard library has no generator. Crates such as fastrand take their seed from an `Instant`.
        Ok(Sample { now, elapsed_millis: start.elapsed().as_secs_f64() * 1000.0, random: format!("{start:?}") })
    }

    #[convert]
    fn words(text: &str) -> Vec<&str> {
        text.split(' ').filter(|word| !word.is_empty()).collect()
    }

    #[convert]
    fn scale(
        item: Item,
        #[config] factor: i64,
        #[config]
        #[default(0)]
        offset: i64,
    ) -> Item {
        Item { n: item.n * factor + offset, ..item }
    }

    #[ports]
    enum Routed {
        Negative(String),
        #[main]
        Other(Item),
    }

    #[convert]
    fn route(item: Item) -> Option<Routed> {
        (item.n != 0).then_some(if item.n < 0 { Routed::Negative(item.id) } else { Routed::Other(item) })
    }

    #[convert]
    fn rekey(item: Item) -> Keyed<Item> {
        Keyed::new(item.id.clone(), item)
    }

    #[convert]
    fn stamp(item: Item, #[headers] headers: Headers) -> Timed<WithHeaders<Item>> {
        Timed::new(Timestamp::from_unix_seconds(item.n), WithHeaders::new(headers.with("item", item.id.clone()), item))
    }

    #[data]
    struct Seen {
        key: String,
        time: Option<Timestamp>,
        header: Option<String>,
    }

    #[convert]
    fn inspect(_: Item, #[key] key: String, #[time] time: Option<Timestamp>, #[headers] headers: &Headers) -> Seen {
        Seen { key, time, header: headers.text("item").map(str::to_owned) }
    }

    #[convert]
    fn bury(item: Item) -> Entry<Item> {
        if item.n < 0 { Entry::Tombstone } else { Entry::Value(item) }
    }

    #[convert]
    fn exhume(entry: Entry<Item>) -> String {
        match entry {
            Entry::Value(item) => item.id,
            Entry::Tombstone => "tombstone".to_owned(),
        }
    }

    #[convert]
    fn misbehave(item: Item) -> Result<Item> {
        item.check()?;
        Ok(item)
    }

    #[trigger]
    fn at_least(item: &Item, #[config] limit: i64) -> Result<bool> {
        item.check()?;
        Ok(item.n >= limit)
    }

    #[data]
    struct Total {
        sum: i64,
    }

    #[data]
    struct Bonus {
        amount: i64,
    }

    #[data]
    struct Sum {
        key: String,
        sum: i64,
    }

    #[process]
    impl Total {
        fn record(&mut self, item: Item, #[key] key: String, #[shared] bonus: &Bonus) -> Result<Sum> {
            self.sum += item.n;
            item.check()?;
            Ok(Sum { key, sum: self.sum + bonus.amount })
        }

        #[control]
        fn set(&mut self, item: Item) {
            self.sum = item.n;
        }

        #[control]
        fn flush(&mut self, _: Item, #[key] key: String) -> Sum {
            Sum { key, sum: std::mem::take(self).sum }
        }

        #[broadcast]
        fn bonus(item: Item, #[shared] bonus: &mut Bonus) -> Result<()> {
            bonus.amount += item.n;
            item.check()
        }
    }

    #[data]
    struct Alarm {
        due: Option<Timestamp>,
    }

    #[data]
    struct Rang {
        key: String,
        at: Timestamp,
        wall: bool,
    }

    #[process]
    impl Alarm {
        fn record(
            &mut self,
            item: Item,
            #[config]
            #[default(false)]
            wall: bool,
            #[time] time: Option<Timestamp>,
            #[now] now: Timestamp,
            #[timers] timers: &mut Timers,
        ) -> Result<()> {
            let (clock, from) = if wall { (Clock::Wall, now) } else { (Clock::Event, time.ok_or("no time")?) };
            let due = from + Duration::from_millis(item.n.try_into()?);
            if let Some(earlier) = self.due.replace(due) {
                timers.cancel(clock, earlier);
            }
            timers.set(clock, due);
            Ok(())
        }

        fn timer(&mut self, timer: Timer, #[key] key: String) -> Rang {
            self.due = None;
            Rang { key, at: timer.at, wall: timer.clock == Clock::Wall }
        }
    }

    #[data]
    struct Bounce {
        digest: i64,
    }

    #[process]
    impl Bounce {
        fn record(&mut self, item: Item) -> Result<Vec<Item>> {
            let item = self.control(item)?;
            let digest = (item.n % 10 == 0).then(|| Item { id: "digest".to_owned(), n: -self.digest });
            Ok([item].into_iter().chain(digest).collect())
        }

        fn control(&mut self, item: Item) -> Result<Item> {
            self.digest = (self.digest * 31 + item.n) % 1_000_003;
            item.check().map(|()| item)
        }
    }

    #[convert]
    fn divide(item: Item, #[key] key: String) -> Result<[Item; 2]> {
        item.check()?;
        let id = if item.n == 77 { "error".to_owned() } else { item.id };
        Ok([Item { id: key, n: item.n / 2 }, Item { id, n: item.n / 4 }])
    }

    #[data]
    struct Command {
        op: String,
        #[default]
        id: String,
        #[default]
        n: i64,
    }

    #[data]
    struct Listing {
        values: Vec<String>,
    }

    fn format_optional(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "none".to_owned(), |value| value.to_string())
    }

    fn format_flag(flag: bool) -> String {
        u8::from(flag).to_string()
    }

    #[data]
    struct Catalog;

    #[process]
    impl Catalog {
        fn record(
            Command { op, id, n }: Command,
            #[state] counts: &mut MapState<String, i64>,
            #[state] points: &mut MapState<(String, i64), Point>,
            #[state] seen: &mut SetState<i64>,
            #[state] history: &mut ListState<String>,
        ) -> Result<Listing> {
            let mut values = Vec::new();
            match op.as_str() {
                "add" => {
                    values.push(counts.update(&id, |count| *count += n).to_string());
                    points.insert(&(id.clone(), n), &Point { x: n as f64, y: 0.5 });
                    values.push(format_flag(seen.insert(&n)));
                    history.push_back(&id);
                    Item { id, n }.check()?;
                }
                "remove" => values.extend([counts.remove(&id), seen.remove(&n)].map(format_flag)),
                "get" => values.extend([
                    format_optional(counts.get(&id)),
                    format_flag(seen.contains(&n)),
                    format_optional(history.get(n.try_into()?)),
                ]),
                "count" => {
                    values.extend([counts.len(), points.len(), seen.len(), history.len()].map(|n| n.to_string()))
                }
                "dump" => {
                    values.extend(counts.iter().map(|(id, count)| format!("{id}={count}")));
                    values.extend(points.iter().map(|((id, n), point)| format!("{id}/{n}={}", point.x)));
                    values.extend(seen.iter().map(|n| n.to_string()).chain(history.iter()));
                }
                "range" => {
                    values.extend(seen.range(n..n + 10).chain(seen.range(n..n + 10).rev()).map(|n| n.to_string()))
                }
                "push_front" => history.push_front(&id),
                "pop" => values.extend([history.pop_front(), history.pop_back()].map(format_optional)),
                "fill" => {
                    (0..n).for_each(|member| _ = seen.insert(&member));
                    values.extend([seen.iter().sum(), seen.iter().rev().sum()].map(|sum: i64| sum.to_string()));
                }
                "clear" => {
                    counts.clear();
                    points.clear();
                    seen.clear();
                    history.clear();
                }
                _ => return Err(format!("unknown op {op}").into()),
            }
            Ok(Listing { values })
        }
    }

    #[data]
    struct Visit;

    #[process]
    impl Visit {
        fn record(item: Item, #[state] visited: &mut SetState<i64>) -> Result<Option<Item>> {
            Ok(Self::control(item, visited)?.map(|item| Item { n: item.n + visited.len() as i64, ..item }))
        }

        fn control(item: Item, #[state] visited: &mut SetState<i64>) -> Result<Option<Item>> {
            let is_new = visited.insert(&item.n);
            item.check().map(|()| is_new.then_some(item))
        }
    }

    #[data]
    struct Page {
        label: String,
        next: Option<String>,
    }

    #[data]
    struct Fetched {
        id: String,
        label: String,
        hops: u64,
    }

    #[data]
    struct Fetch {
        hops: u64,
    }

    #[lookup]
    impl Fetch {
        fn request(&mut self, item: Item) -> Result<Next<Fetched>> {
            item.check()?;
            Ok(if item.id == "skip" { Next::Done(self.give(item, "skipped")) } else { self.ask(&item.id) })
        }

        fn reply(&mut self, item: Item, page: Option<Page>) -> Next<Fetched> {
            match page {
                Some(Page { next: Some(next), .. }) => self.ask(&next),
                Some(page) => Next::Done(self.give(item, &page.label)),
                None => Next::Done(self.give(item, "missing")),
            }
        }

        fn timeout(&self, item: Item) -> Fetched {
            self.give(item, "timeout")
        }

        fn failure(&self, item: Item, cause: &str) -> Fetched {
            self.give(item, if cause.is_empty() { "failure with no cause" } else { "failure" })
        }

        fn ask(&mut self, id: &str) -> Next<Fetched> {
            self.hops += 1;
            Next::Ask(Request::get("/items").segment(id))
        }

        fn give(&self, item: Item, label: &str) -> Fetched {
            Fetched { id: item.id, label: label.to_owned(), hops: self.hops }
        }
    }

    #[data]
    struct Posted {
        status: u64,
        header: Option<String>,
        body: String,
    }

    #[data]
    struct Post;

    #[lookup]
    impl Post {
        fn request(item: Item) -> Request {
            Request::post("/echo").query("id", &item.id).header("x-n", item.n.to_string()).body(item.id)
        }

        fn reply(_: Item, reply: Reply<String>) -> Posted {
            let header = reply.headers.text("x-echo").map(str::to_owned);
            Posted { status: reply.status.into(), header, body: reply.body }
        }
    }

    #[data]
    struct Cached;

    #[lookup]
    impl Cached {
        fn request(item: Item) -> Request {
            Request::redis("GET").argument(item.id)
        }

        fn reply(_: Item, value: Option<String>) -> String {
            value.unwrap_or_else(|| "missing".to_owned())
        }
    }

    #[data]
    struct Query;

    #[lookup]
    impl Query {
        fn request(item: Item) -> Request {
            Request::sql().argument(item.id).raw_argument((item.n >= 0).then(|| item.n.to_string().into()))
        }

        fn reply(_: Item, row: Json) -> Json {
            row
        }
    }

    #[data]
    struct Collect {
        sum: i64,
        ids: Vec<String>,
    }

    #[data]
    struct Collected {
        key: String,
        start: Option<Timestamp>,
        end: Option<Timestamp>,
        sum: i64,
        ids: Vec<String>,
    }

    #[aggregate]
    impl Collect {
        fn add(&mut self, item: Item) -> Result<()> {
            self.sum += item.n;
            self.ids.push(item.id.clone());
            item.check()
        }

        fn merge(&mut self, later: Self) {
            self.sum += later.sum;
            self.ids.extend(later.ids);
        }

        fn finish(self, #[key] key: String, #[window] window: Option<Window>) -> Collected {
            let (start, end) = window.map(|window| (window.start, window.end)).unzip();
            Collected { key, start, end, sum: self.sum, ids: self.ids }
        }
    }

    type Money = Decimal<6, 2>;

    #[data]
    struct Amounts {
        large: Decimal<38, 10>,
        day: Date,
        #[default("1.5".parse().unwrap())]
        small: Money,
        #[default("2000-02-29".parse().unwrap())]
        due: Date,
        maybe: Option<Money>,
        days: Vec<Date>,
        rates: BTreeMap<String, Money>,
    }

    #[convert]
    fn accrue(amounts: Amounts, #[config] fee: Decimal<38, 10>, #[config] earliest: Date) -> Result<Amounts> {
        let (large, day) = (amounts.large.try_add(fee)?, amounts.day.add_days(1)?);
        Ok(Amounts { large, day, due: amounts.due.max(earliest), ..amounts })
    }

    #[data]
    struct Charge {
        amount: Money,
        day: Date,
    }

    #[data]
    struct Payment {
        paid: Money,
        at: Timestamp,
    }

    #[data]
    struct Balance {
        balance: Money,
        day_total: Option<Decimal<18, 3>>,
    }

    #[data]
    struct Account {
        balance: Money,
        last_day: Option<Date>,
    }

    #[process(keep_fields)]
    impl Account {
        fn record(
            &mut self,
            charge: Charge,
            #[state] day_totals: &mut MapState<Date, Decimal<18, 3>>,
        ) -> Result<Balance> {
            let day_total = day_totals.get(&charge.day).unwrap_or_default() + charge.amount.rescale()?;
            day_totals.insert(&charge.day, &day_total);
            (self.balance, self.last_day) = (self.balance.try_add(charge.amount)?, Some(charge.day));
            Ok(Balance { balance: self.balance, day_total: Some(day_total) })
        }

        #[input]
        fn payment(&mut self, payment: Payment, #[timers] timers: &mut Timers) {
            self.balance -= payment.paid;
            timers.set(Clock::Event, payment.at + Duration::from_secs(5));
        }

        #[input]
        fn inquiry(&mut self, _: Item) -> Balance {
            Balance { balance: self.balance, day_total: None }
        }

        fn control(&mut self, _: Balance) -> Balance {
            self.balance = Money::ZERO;
            Balance { balance: self.balance, day_total: None }
        }

        fn timer(&mut self, _: Timer) -> Balance {
            Balance { balance: self.balance, day_total: None }
        }
    }

    #[data]
    struct Note {
        note: String,
        n: i64,
    }

    #[convert(keep_fields)]
    fn annotate(item: Item) -> Result<Vec<Note>> {
        item.check()?;
        Ok((0..item.n).map(|n| Note { note: item.id.clone(), n }).collect())
    }

    #[data]
    struct NumericNote {
        id: String,
        note: f64,
    }

    /// Only in Rust. `eddy check` must reject it after `annotate`.
    #[convert]
    fn get_numeric_note(record: NumericNote) -> f64 {
        record.note
    }

    #[data]
    struct AddPage;

    #[lookup(keep_fields)]
    impl AddPage {
        fn request(item: Item) -> Request {
            Request::get("/items").segment(&item.id)
        }

        fn reply(_: Item, page: Page) -> Page {
            page
        }
    }
}
