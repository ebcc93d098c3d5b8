//! Where S3's credentials and region come from.

use super::*;

const FLAGS: &str = "--data-path s3://bucket/web --seq-length 32 --train-iters 1";

#[test]
fn anonymous_sends_none_and_looks_for_none() {
    let served = Served::with_web("--only-anonymous");
    served.job(1, FLAGS).finish().has_one_error(&["403", "--anonymous"]);
    served.job(1, &format!("{FLAGS} --anonymous")).json();

    let without_keys = |flags: &str| served.folder.alone(flags).with_endpoint_of(&served.store);
    without_keys(FLAGS).finish().has_one_error(&["found no credentials", "--anonymous"]);
    served.folder.write(".aws/config", "[default]\ncredential_process = touch asked\n");
    without_keys(&format!("{FLAGS} --anonymous")).json();
    assert!(!served.folder.path("asked").exists());
}

#[test]
fn a_bucket_in_another_region_is_followed() {
    Served::with_web("--region eu-north-1").job(1, FLAGS).json();
}

#[test]
#[ignore = "needs rclone"]
fn a_real_server_accepts_the_keys_of_the_environment_or_of_a_profile() {
    let folder = Folder::new();
    folder.documents("root/bucket/web", 0, &[50; 200]);
    let store = Store::rclone(&folder.path("root"), &folder.path("log"));
    let job = |variables: &str| {
        folder.alone(FLAGS).with_endpoint_of(&store).after(&format!("export {variables}"))
    };
    folder.alone(FLAGS).with_store(&store).json();
    let wrong = job(&format!("AWS_ACCESS_KEY_ID={KEY_ID} AWS_SECRET_ACCESS_KEY=hunter2")).finish();
    wrong.has_one_error(&["s3://bucket/web", "403", "SignatureDoesNotMatch"]);
    assert!(!wrong.stderr.contains("hunter2") && !wrong.stderr.contains(KEY_ID));

    // As an editor on Windows saves it.
    let keys = format!("aws_access_key_id = {KEY_ID}\r\naws_secret_access_key={SECRET_KEY}\r\n");
    folder.write(".aws/credentials", format!("\u{feff}[default]\r\n{keys}\r\n[team]\r\n{keys}"));
    job("AWS_PROFILE=").json();
    job("AWS_PROFILE=team").json();
    job("AWS_PROFILE=tema").finish().has_one_error(&["AWS_PROFILE is tema"]);

    let keys =
        serde_json::json!({"Version": 1, "AccessKeyId": KEY_ID, "SecretAccessKey": SECRET_KEY});
    folder.write("keys.json", keys.to_string());
    let profiles = "[profile vault]\ncredential_process = cat keys.json\n\
                    [profile locked]\ncredential_process = false\n";
    folder.write(".aws/config", profiles);
    job("AWS_PROFILE=vault").json();
    job("AWS_PROFILE=locked").finish().has_one_error(&["profile locked", "credential_process"]);
}
