//! A Spring Boot service's configuration.
//!
//! [`files`] finds the layers. [`client`] merges them into Java's client properties, as Boot does, and translates
//! those. [`container`] reads the keys of the template, listeners and retry topics.

mod client;
mod container;
mod files;
#[cfg(feature = "operator")]
mod report;

use std::path::Path;
use std::str::FromStr;
use std::{env, fmt};

use self::client::serializers::RegistrySettings;
use self::client::{JavaClientConfig, serializers};
use self::files::{Sources, WorkingDirectory};
use super::library_keys;
use crate::config::Role;
use crate::error::Error;
use crate::kafka::{Kafka, KafkaBuilder};
use crate::keys::binder::{Binder, UnknownKey};
use crate::keys::name::normalize;
use crate::keys::value::Value;

/// The settings in a Spring Boot service's `application.properties`, `application.yml` and environment.
///
/// ```no_run
/// # async fn bill() -> anyhow::Result<()> { Ok(()) }
/// # async fn example() -> anyhow::Result<()> {
/// let kafka = kafka_tx::SpringConfig::load()?.builder().connect().await?;
/// kafka.default_listener(["orders"]).run(bill).until(tokio::signal::ctrl_c()).await?;
/// # Ok(()) }
/// ```
///
/// The manual's configuration page says where it looks and what each key does.
#[derive(Clone)]
pub struct SpringConfig {
    sources: Sources,
    builder: KafkaBuilder,
    /// A mistake in these fails only a program that uses a registry.
    registry: Result<Option<RegistrySettings>, Error>,
    #[cfg(feature = "operator")]
    report: serde_json::Value,
}

impl SpringConfig {
    /// Reads the files in Boot's usual places under the working directory, the environment, and `--key=value`
    /// arguments. It blocks while it does.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config), naming the file and the key, if it finds no file or variable, or a setting
    /// is malformed, would break a guarantee, or asks for security that cannot be given. Key stores are opened on
    /// connecting.
    pub fn load() -> Result<Self, Error> {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        let variables = env::vars_os().map(|(name, value)| (text(name), text(value)));
        Self::bind(
            WorkingDirectory::new(Path::new("")),
            variables.collect(),
            env::args_os().skip(1).map(text).collect(),
        )
    }

    /// Like [`load`](Self::load), under `directory`, with these variables alone and no arguments. Its errors are the
    /// same.
    pub fn load_from(
        directory: impl AsRef<Path>,
        environment: impl IntoIterator<Item = (String, String)>,
    ) -> Result<Self, Error> {
        Self::bind(WorkingDirectory::new(directory.as_ref()), environment.into_iter().collect(), Vec::new())
    }

    /// A builder with these settings, whose methods override them.
    pub fn builder(&self) -> KafkaBuilder {
        self.builder.clone()
    }

    /// The value of any key, such as `app.orders-topic`, with its placeholders resolved.
    ///
    /// `T` is `String`, a number, or anything else that can be parsed. A list is text with commas.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if a placeholder in it cannot be resolved, or it is no `T`.
    pub fn get<T: FromStr>(&self, key: &str) -> Result<Option<T>, Error> {
        let layers = &self.sources.layers;
        let mut binder = Binder::new(layers);
        let top_layer = layers.iter().find(|layer| layer.get(key).or(layer.get(&format!("{key}[0]"))).is_some());
        let is_list = top_layer.is_some_and(|layer| layer.get(key).is_none());
        let value = if is_list { binder.list(key)? } else { binder.get_even_empty(key)? };
        // The error does not show the value, since nothing says whether it is a secret.
        let parse = |value: Value| {
            let parsed = value.text.parse().or_else(|_| value.unquoted().parse());
            parsed.map_err(|_| value.fault(format_args!("must be a `{}`", std::any::type_name::<T>())))
        };
        value.map(parse).transpose()
    }

    /// A line for each key that is misspelt, has no effect here, or is risky. Connecting logs them.
    pub fn warnings(&self) -> &[String] {
        &self.builder.warnings
    }

    /// Only for `kafka-tx-schema-registry`. It is not public API.
    #[doc(hidden)]
    pub fn registry_settings(&self) -> Result<Option<RegistrySettings>, Error> {
        self.registry.clone()
    }

    fn bind(
        working_dir: WorkingDirectory,
        variables: Vec<(String, String)>,
        arguments: Vec<String>,
    ) -> Result<Self, Error> {
        let sources = Sources::find(&working_dir, variables, arguments)?;
        let mut binder = Binder::new(&sources.layers);
        binder.warnings.clone_from(&sources.warnings);
        files::apply_ignore_list(&mut binder)?;

        let mut builder = Kafka::builder("").without_transactions();
        let shared = binder.map("spring.kafka.properties")?;
        let mut producer = JavaClientConfig::merge(&mut binder, Role::Producer, &shared)?;
        let mut consumer = JavaClientConfig::merge(&mut binder, Role::Consumer, &shared)?;
        client::one_sided::share_security(&mut binder, &mut producer, &mut consumer);
        let prefix = producer.prefix(&mut binder)?;
        builder.settings.prefix = prefix.as_ref().map(|prefix| prefix.name()).transpose()?;
        // The `kafka-tx` keys override Spring's, so they are applied last. They are also read now, because which of
        // Spring's values are allowed depends on whether there are transactions.
        let transactional = library_keys::bind(&mut binder, "kafka-tx.", builder.clone())?.settings.prefix.is_some();
        for client in [&producer, &consumer] {
            client.translate(&mut binder, &working_dir, transactional, &mut builder)?;
        }
        container::bind(&mut binder, &mut builder)?;
        let builder = builder.codec_state(serializers::type_mapping(&producer, &consumer)?);
        let registry = serializers::registry_settings(&mut binder, &working_dir, &producer, &consumer);
        let mut builder = library_keys::bind(&mut binder, "kafka-tx.", builder)?;

        let prefix = binder.get("kafka-tx.transaction-id-prefix")?.or(prefix);
        check_prefixes(&mut binder, prefix, &mut builder)?;
        report_unknown_keys(&mut binder)?;
        if binder.found.is_empty() && producer.properties.is_empty() && consumer.properties.is_empty() {
            let file = sources.files.last().ok_or_else(|| working_dir.nothing_found())?;
            binder
                .warnings
                .push(format!("{file} has no `spring.kafka` settings, so the defaults hold: localhost, in plain text"));
        }
        builder.warnings.clone_from(&binder.warnings);
        Ok(Self {
            #[cfg(feature = "operator")]
            report: report::build(&mut binder, &sources, [&producer, &consumer], &builder)?,
            sources,
            builder,
            registry,
        })
    }
}

/// Notes the prefixes that would not be one instance's alone, or not outlast its restart.
fn check_prefixes(binder: &mut Binder<'_>, main: Option<Value>, builder: &mut KafkaBuilder) -> Result<(), Error> {
    if builder.settings.has_unique_prefix || builder.settings.prefix.is_none() {
        return Ok(());
    }
    if let Some(prefix) = main.as_ref().filter(|prefix| prefix.is_random) {
        let harm = "after a crash, readers then wait for the whole `transaction-timeout`";
        binder.warn(prefix, format_args!("is random, and {harm}: set `kafka-tx.unique-prefix` to the service's name"));
    }
    let template = binder.get("kafka-tx.template.transaction-id-prefix")?;
    let template = template.or(binder.get("spring.kafka.template.transaction-id-prefix")?);
    let shared = main.into_iter().chain(template).filter(Value::is_fixed_by_files);
    let warning = |prefix: Value| prefix.message("is the same for every replica, so they would fence each other");
    builder.shared_prefix_warnings = shared.map(warning).collect();
    Ok(())
}

/// An unknown key of Spring's is a warning, unless it is about security. An unknown key of this library's is an error.
fn report_unknown_keys(binder: &mut Binder<'_>) -> Result<(), Error> {
    let mut unused_clients = Vec::new();
    for unknown in binder.unknown_keys("spring.kafka") {
        let first = normalize(unknown.rest.split('.').next().unwrap_or_default());
        if ["admin", "streams"].contains(&first.as_str()) {
            if !unused_clients.contains(&first) {
                binder.warn(
                    &unknown.value,
                    format_args!("and the other `{first}` keys have no effect: there is no such client here"),
                );
                unused_clients.push(first);
            }
        } else if is_about_security(&unknown) {
            return Err(client::unsupported_security(&unknown.value, unknown.message()));
        } else {
            binder.warn(&unknown.value, unknown.message());
        }
    }
    // The command-line tool and the test crate also have KAFKA_TX_ variables. So an unknown one is an error only if it
    // looks like a misspelt key or a security setting.
    let is_meant_for_us =
        |unknown: &UnknownKey| !unknown.is_variable || unknown.suggestion.is_some() || is_about_security(unknown);
    let own = binder.unknown_keys("kafka-tx").into_iter().find(is_meant_for_us);
    own.map_or(Ok(()), |unknown| Err(unknown.value.fault(unknown.message())))
}

fn is_about_security(unknown: &UnknownKey) -> bool {
    [Some(&unknown.rest), unknown.suggestion.as_ref()]
        .into_iter()
        .flatten()
        .any(|key| client::sounds_like_security(key))
}

impl fmt::Debug for SpringConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Sources { files, profiles, .. } = &self.sources;
        f.debug_struct("SpringConfig").field("files", files).field("profiles", profiles).finish_non_exhaustive()
    }
}
