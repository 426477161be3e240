//! The rules for topic names and topic filters.

/// Mosquitto closes the connection at a topic with more.
const MAX_LEVEL_COUNT: usize = 200;

/// Checks a string of a packet. A broker may close the connection at a control character or a noncharacter (MQTT
/// 3.1.1, section 1.5.3), so the same packet would be retried forever. The error has no subject: "is empty".
pub fn check_string(text: &str) -> Result<(), String> {
    let is_forbidden =
        |&c: &char| c.is_control() || ('\u{fdd0}'..='\u{fdef}').contains(&c) || u32::from(c) & 0xfffe == 0xfffe;
    if text.is_empty() {
        Err("is empty".to_owned())
    } else if text.len() > usize::from(u16::MAX) {
        Err("is longer than 65535 bytes".to_owned())
    } else {
        text.chars()
            .find(is_forbidden)
            .map_or(Ok(()), |c| Err(format!("contains the character U+{:04X}", u32::from(c))))
    }
}

fn check_levels(text: &str) -> Result<(), String> {
    if text.matches('/').count() >= MAX_LEVEL_COUNT {
        return Err(format!("has more than {MAX_LEVEL_COUNT} levels"));
    }
    check_string(text)
}

pub fn check_topic_name(topic: &str) -> Result<(), String> {
    if rumqttc::has_wildcards(topic) { Err("contains a wildcard, `+` or `#`".to_owned()) } else { check_levels(topic) }
}

pub fn check_topic_filter(filter: &str) -> Result<(), String> {
    check_levels(filter)?;
    if !rumqttc::valid_filter(filter) {
        return Err("has a wildcard that is not a whole level, or a `#` that is not last".to_owned());
    }
    Ok(())
}

/// Whether a subscription to `filter` can deliver `topic`. Brokers give their own meaning to filters that begin with
/// `$`, so any such filter but a shared subscription is assumed to match.
pub fn can_deliver(filter: &str, topic: &str) -> bool {
    let shared_filter = filter.strip_prefix("$share/").and_then(|rest| rest.split_once('/'));
    let filter = shared_filter.map_or(filter, |(_group, filter)| filter);
    filter.starts_with('$') || rumqttc::matches(topic, filter)
}
