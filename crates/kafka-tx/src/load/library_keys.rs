//! This library's own keys, which are named after the builders' methods.

use std::time::Duration;

use crate::config::{KafkaConfig, Properties};
use crate::error::Error;
use crate::kafka::KafkaBuilder;
use crate::keys::binder::Binder;
use crate::keys::reader::{COMMIT_MODES, KeyReader, apply_if_some, duration_or_zero, positive_duration};
use crate::keys::value::Value;
use crate::security::{KeyStore, Sasl, Tls};

pub(super) const PASSWORD_MECHANISMS: [&str; 3] = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"];

/// Reads the keys that start with `prefix`, on top of what `builder` has.
pub(super) fn bind(binder: &mut Binder<'_>, prefix: &str, builder: KafkaBuilder) -> Result<KafkaBuilder, Error> {
    let mut keys = KeyReader { binder, prefix };
    let mut builder = keys.connection(builder)?;
    builder = keys.producers(builder)?;
    builder = keys.security(builder)?;
    let defaults = &mut builder.defaults;
    keys.set(&mut defaults.scope_mode, "commit-mode", |it| it.choice(COMMIT_MODES))?;
    keys.set(&mut defaults.default_topic, "template.default-topic", Value::name)?;
    keys.set(&mut defaults.template_prefix, "template.transaction-id-prefix", Value::name)?;
    keys.set(&mut defaults.allow_non_transactional, "template.allow-non-transactional", Value::flag)?;
    defaults.listener.load(&mut keys)?;
    Ok(builder)
}

/// `true` stands for the prefix that is set already. The ids then stay within the ACL that the service has for that.
fn unique_prefix_name(unique: &Value, builder: &KafkaBuilder) -> Result<String, Error> {
    if unique.flag().is_err() {
        return unique.name();
    }
    let missing = || unique.fault("is on, but no `transaction-id-prefix` is set: give the service's name in its place");
    builder.settings.prefix.clone().ok_or_else(missing)
}

impl KeyReader<'_, '_> {
    fn properties(&mut self, into: &mut Properties, key: &str) -> Result<(), Error> {
        let key = format!("{}{key}", self.prefix);
        for (name, value) in self.binder.map(&key)? {
            into.set(&name, &value.checked()?.text);
            into.check().map_err(|error| value.fault(format_args!("is refused: {error:#}")))?;
            self.binder.found.insert(format!("{key}.{name}"), value);
        }
        Ok(())
    }

    fn connection(&mut self, mut builder: KafkaBuilder) -> Result<KafkaBuilder, Error> {
        let servers = self.list("bootstrap-servers")?;
        builder = apply_if_some(builder, servers.map(|it| it.text), KafkaBuilder::bootstrap_servers);
        builder = apply_if_some(builder, self.read("client-id", Value::name)?, KafkaBuilder::client_id);
        let settings = &mut builder.settings;
        self.set(&mut settings.connect_timeout, "connect-timeout", positive_duration)?;
        self.set(&mut settings.operation_timeout, "operation-timeout", |it| {
            it.duration_from(Duration::from_millis(100))
        })?;
        self.properties(&mut settings.properties, "properties")?;
        self.properties(&mut settings.producer_properties, "producer-properties")?;
        Ok(builder)
    }

    fn producers(&mut self, mut builder: KafkaBuilder) -> Result<KafkaBuilder, Error> {
        let prefix = self.binder.get_even_empty(&format!("{}transaction-id-prefix", self.prefix))?;
        builder =
            apply_if_some(builder, prefix.as_ref().map(Value::name).transpose()?, KafkaBuilder::transaction_id_prefix);
        let unique = self.binder.get_even_empty(&format!("{}unique-prefix", self.prefix))?;
        let unique = unique.filter(|it| !matches!(it.flag(), Ok(false)));
        if let Some(unique) = &unique {
            let name = unique_prefix_name(unique, &builder)?;
            builder = builder.unique_prefix(name);
        }
        if self.read("without-transactions", Value::flag)? == Some(true) {
            if let Some(prefix) = unique.or(prefix) {
                return Err(prefix.fault("clashes with `without-transactions`: set only one"));
            }
            builder = builder.without_transactions();
        }
        let cache = self.read("max-cache", |it| match it.word(&["unbounded"]) {
            Ok(_) => Ok(None),
            Err(_) => it.number(1..=10_000).map(Some).map_err(|_| it.expected("1 to 10000, or `unbounded`")),
        })?;
        builder = match cache {
            Some(Some(size)) => builder.max_cache(size),
            Some(None) => builder.unbounded_cache(),
            None => builder,
        };
        let settings = &mut builder.settings;
        self.set(&mut settings.producer_wait, "producer-wait", duration_or_zero)?;
        self.set(&mut settings.max_age, "max-age", positive_duration)?;
        self.set(&mut settings.transaction_timeout, "transaction-timeout", |it| {
            it.duration_from(Duration::from_secs(1))
        })?;
        self.set(&mut settings.max_unsent_bytes, "max-unsent-bytes", |it| {
            let bytes = usize::try_from(it.size()?)
                .ok()
                .filter(|bytes| (1..=KafkaConfig::MAX_UNSENT_BYTES_LIMIT).contains(bytes));
            bytes.ok_or_else(|| it.expected("from 1B to 512MB"))
        })?;
        Ok(builder)
    }

    fn security(&mut self, mut builder: KafkaBuilder) -> Result<KafkaBuilder, Error> {
        let trust = self.key_store("tls.trust")?;
        let identity = self.key_store("tls.identity")?;
        let verify = self.read("tls.verify-host-names", Value::flag)?;
        let implied_enabled = (trust.is_some() || identity.is_some() || verify.is_some()).then_some(true);
        if let Some(enabled) = self.read("tls.enabled", Value::flag)?.or(implied_enabled) {
            // TLS settings that these keys do not mention keep the values that Spring's keys gave them.
            builder.settings.change_access(|access| {
                let tls = apply_if_some(access.tls.take().unwrap_or_default(), trust.clone(), Tls::trust);
                let tls =
                    apply_if_some(apply_if_some(tls, identity.clone(), Tls::identity), verify, Tls::verify_host_names);
                access.tls = enabled.then_some(tls);
            });
        }
        let login = [self.get("sasl.mechanism")?, self.get("sasl.username")?, self.get("sasl.password")?];
        if let [Some(mechanism), Some(username), Some(password)] = login {
            builder = builder.sasl(Sasl::password(mechanism.word(&PASSWORD_MECHANISMS)?, username.text, password.text));
        } else if let Some(given) = login.iter().flatten().next() {
            return Err(given.fault("is not enough: set `sasl.mechanism`, `sasl.username` and `sasl.password`"));
        }
        Ok(builder)
    }

    fn key_store(&mut self, key: &str) -> Result<Option<KeyStore>, Error> {
        let mut part = |name| self.get(&format!("{key}.{name}"));
        let files = [part("file")?, part("key-file")?].into_iter().flatten().map(|it| KeyStore::file(it.text));
        let key_store = files.chain(part("pem")?.map(|it| KeyStore::bytes(it.text))).reduce(KeyStore::and);
        let [password, key_password, alias] = [part("password")?, part("key-password")?, part("alias")?];
        let Some(key_store) = key_store else {
            let orphan = password.or(key_password).or(alias);
            return orphan.map_or(Ok(None), |it| Err(it.fault("belongs to no store: set `file` or `pem` beside it")));
        };
        let [password, key_password, alias] = [password, key_password, alias].map(|value| value.map(|it| it.text));
        Ok(Some(key_store.with_credentials(password, key_password, alias)))
    }
}
