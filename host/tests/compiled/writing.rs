//! Writes that do not finish.

use std::{
    fs::{self, File},
    os::unix::process::ExitStatusExt,
    process::{Command, Output},
};

use super::{support::has, *};

const SAVE: &str =
    "--option migraphx_save_compiled_model=1 --option migraphx_save_model_path=a.pumice";

/// Runs `pumice` where no file can grow past a few blocks. The write that tries it kills the process,
/// unless `setup` ignores the signal: then it fails, as on a full disk.
fn cramped(desk: &Desk, setup: &str, line: &str) -> Output {
    let script = format!("{setup} ulimit -c 0; ulimit -f 4; exec \"$0\" {line} --device cpu");
    let mut shell = Command::new("sh");
    shell.current_dir(desk.path("")).args(["-c", &script, env!("CARGO_BIN_EXE_pumice")]);
    shell.output().unwrap()
}

fn drafts(desk: &Desk) -> usize {
    let names = fs::read_dir(desk.path("")).unwrap().map(|entry| entry.unwrap().path());
    names.filter(|path| path.extension().is_some_and(|extension| extension == "tmp")).count()
}

#[test]
fn a_full_disk_leaves_the_earlier_file_and_no_draft() {
    let desk = desk();
    desk.succeeds("compile a.onnx -o a.pumice");
    let earlier = desk.read("a.pumice");

    let compiling = cramped(&desk, "trap '' XFSZ;", "compile b.onnx -o a.pumice");
    assert_eq!(compiling.status.code(), Some(1));
    has(&String::from_utf8_lossy(&compiling.stderr), &["error: cannot write a.pumice"]);
    let running = cramped(&desk, "trap '' XFSZ;", &format!("run b.onnx -i x=x.npy {SAVE}"));
    assert!(running.status.success());
    has(&String::from_utf8_lossy(&running.stderr), &["warning: the compiled model is not saved"]);

    assert!(desk.read("a.pumice") == earlier);
    assert_eq!(drafts(&desk), 0);
    desk.refuses("compile a.onnx -o /dev/full", &["No space left"]);
}

#[test]
fn a_kill_during_the_write_leaves_the_earlier_file_and_no_draft() {
    let desk = desk();
    desk.succeeds("compile a.onnx -o a.pumice");
    let earlier = desk.read("a.pumice");
    let killed = cramped(&desk, "", "compile b.onnx -o a.pumice");
    assert_eq!(killed.status.signal(), Some(libc::SIGXFSZ), "it should have died while it wrote");
    assert_eq!(drafts(&desk), 0);
    assert!(desk.read("a.pumice") == earlier);

    desk.succeeds("compile b.onnx -o a.pumice");
    assert_eq!(run(&desk, "a.pumice"), run(&desk, "b.onnx"));
}

#[test]
fn a_write_deletes_the_drafts_of_dead_writers_and_no_others() {
    let desk = desk();
    // No process has a number this large.
    let [dead, locked] = [0, 1].map(|serial| format!(".pumice-{}-{serial}.tmp", u32::MAX));
    let living = format!(".pumice-{}-0.tmp", std::process::id());
    let names = [&*dead, &locked, &living, ".pumice-notes.tmp"];
    let files = names.map(|name| File::create(desk.path(name)).unwrap());
    files[1].lock().unwrap();
    desk.succeeds("compile a.onnx -o a.pumice");
    assert_eq!(names.map(|name| desk.path(name).exists()), [false, true, true, true]);
}

#[test]
fn the_source_is_never_the_output() {
    let desk = desk();
    desk.refuses("compile a.onnx -o ./a.onnx", &["would replace"]);
    assert!(desk.read("a.onnx") == network(0));
}
