//! Adds each sensor's zone to its readings, from an HTTP service, Redis or PostgreSQL.

#[eddy_sdk::plugin]
mod enrich {
    #[data]
    struct Reading {
        id: String,
        seq: u64,
    }

    #[data]
    struct Location {
        zone: String,
    }

    #[data]
    struct Located {
        id: String,
        seq: u64,
        zone: Option<String>,
    }

    #[data]
    struct Profile;

    /// Asks `GET /lookup/{id}` for the sensor's zone, which is null if the service is too slow.
    #[lookup]
    impl Profile {
        fn request(reading: Reading) -> Request {
            Request::get("/lookup").segment(&reading.id)
        }

        fn reply(reading: Reading, location: Location) -> Located {
            Located { id: reading.id, seq: reading.seq, zone: Some(location.zone) }
        }

        fn timeout(reading: Reading) -> Located {
            Located { id: reading.id, seq: reading.seq, zone: None }
        }
    }

    #[data]
    struct FromRedis;

    /// Reads the sensor's zone at the key `zone:{id}`. It is null if there is no such key.
    #[lookup]
    impl FromRedis {
        fn request(reading: Reading) -> Request {
            Request::redis("GET").argument(format_args!("zone:{}", reading.id))
        }

        fn reply(reading: Reading, zone: Option<String>) -> Located {
            Located { id: reading.id, seq: reading.seq, zone }
        }
    }

    #[data]
    struct FromTable;

    /// Runs the job's query with the sensor's id as `$1`, and takes its column `zone`. It is null if there is no row.
    #[lookup]
    impl FromTable {
        fn request(reading: Reading) -> Request {
            Request::sql().argument(reading.id)
        }

        fn reply(reading: Reading, location: Option<Location>) -> Located {
            Located { id: reading.id, seq: reading.seq, zone: location.map(|location| location.zone) }
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn an_id_stays_one_segment_of_the_path() {
            let request = Profile::request(Reading { id: "../a b?".into(), seq: 1 });
            assert_eq!(request.path, "/lookup/..%2Fa%20b%3F");
        }
    }
}
