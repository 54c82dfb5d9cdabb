"""What a script writes outside its folder reaches no other run, and costs the user nothing."""

import json
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from optuna_caboil.tune.tasks.output_options import output_options, with_own_outputs
from optuna_caboil.tune.trial.file_names import Holds, holds
from tests.command.conftest import PYTHON, is_alive, wait_until

TAPPED = f"{shlex.quote(sys.executable)} train.py"
RATES = {"lr": [1, 2, 3]}
# Its score is its rate, less one for each run that it goes on from.
GOES_ON = """
os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
runs = json.load(open(path)) if os.path.exists(path) else []
print("val_loss:", int(given["lr"]) - len(runs))
json.dump([*runs, given["lr"]], open(path, "w"))
"""
SCORE = "print('val_loss:', given['lr'])\n"


def scores(folder):
    trials = folder.studies()[0].trials
    return {trial.params["lr"]: trial.value for trial in trials if trial.state.name == "COMPLETE"}


def of_the_winner(folder, name):
    (path,) = Path("results").glob(f"*/trial-{folder.best()['trial']}/{name}")
    return path.read_text()


def users(name, text):
    (path := Path(name)).parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize(
    ("given", "is_written"),
    [
        *((f"{name} out", True) for name in ("--output_dir", "--save-dir", "--logdir", "--out")),
        *((word, True) for word in ("hydra.run.dir=a", "OUT_DIR=a", "--work-dir=a", "-o a/b.pt")),
        *((word, True) for word in ("--save m.pt", "--trainer.default_root_dir a", "--log_file a")),
        *((word, False) for word in ("--output_dim 8", "--log_level info", "--save_strategy no")),
        *((word, False) for word in ("-o adam", "--save best", "--output json", "--out 10")),
        *((word, False) for word in ("--data_dir d", "--cache_dir c", "--resume out/last.pt")),
        *((word, False) for word in ("--checkpoint_dir llama", "--teacher_output_dir t")),
        *((word, False) for word in ("--output_dir s3://b/o", "--log_file train.py", "--out -v")),
        *((word, False) for word in ("--run_name a", "--drop_out high", "--save_filename m.pt")),
    ],
)
def test_which_options_say_where_to_write(folder, given, is_written):
    assert bool(output_options(["python", "train.py", *given.split()], folder.path)) == is_written


def test_places_keep_their_relation_and_stay_within_the_runs_folder(folder):
    Path("out").mkdir()
    run = folder.path / "run"
    words = ["--out", "out/", "--log_file=out/a/l", "--save_dir=../x", "--init_from", "out/m.pt"]
    own = with_own_outputs([*words, "paths.output_dir=."], folder.path, run)
    assert own[:3] == ["--out", f"{run}/out/", f"--log_file={run}/out/a/l"]
    assert own[3].startswith(f"--save_dir={run}/")
    assert ".." not in own[3]
    assert own[4:] == ["--init_from", "out/m.pt", "paths.output_dir=run/output"]
    assert (run / "out/a").is_dir()


def test_an_output_option_is_each_runs_own_and_the_winners_command_spares_the_users(folder):
    mine = users("out/last.json", "[0, 0]")
    folder.script("path = given['output_dir'] + '/last.json'" + GOES_ON)
    folder.task("--output_dir=out", search_space=RATES)
    assert "For --output_dir, each run gets a path in its own folder" in folder.tune("workers=2")
    assert scores(folder) == {1: 1, 2: 2, 3: 3}
    assert of_the_winner(folder, "out/last.json") == '["1"]'
    assert subprocess.check_output(folder.best()["command"], shell=True) == b"val_loss: 1\n"
    assert mine.read_text() == "[0, 0]"


@pytest.mark.parametrize(
    ("kind", "paths"),
    [
        (Holds.MODEL, "model.pt out/last.json data/best.pth checkpoint-5/scaler.bin /tmp/ckpt.pt"),
        (Holds.MODEL, ".ckpts/best.pt checkpoints/resnet_pretrained_best.pt /tmp/a/last.json"),
        (Holds.DATA, "data/raw/x.gz cache/model.bin train.pt pretrained/model.pt"),
        (Holds.OTHERS, "wandb/r/model.pt .git/x /tmp/count.txt /home/me/.hub/model.pt"),
        (Holds.REPORT, "train.log results.json runs/a/loss.png out/best_results.txt args.yaml"),
        (Holds.TENSORS, "mnist_cnn.pt token_classifier.pt runs/my_dataset/cifar.pth"),
        (Holds.UNKNOWN, "progress.txt shakespeare.txt"),
    ],
)
def test_what_a_path_suggests(kind, paths):
    home = Path("/project")
    assert {holds(home / path, home) for path in paths.split()} == {kind}


@pytest.mark.parametrize("path", ["checkpoints/a/last.json", "progress.txt"])
@pytest.mark.slow
def test_no_run_goes_on_from_anothers_file_and_the_winners_is_kept(folder, path):
    folder.script(f"path = {path!r}" + GOES_ON)
    folder.task(command=TAPPED, search_space=RATES)
    folder.tune()
    assert scores(folder) == {1: 1, 2: 2, 3: 3}
    assert of_the_winner(folder, f"project_files/{path}") == '["1"]'
    assert not Path(Path(path).parts[0]).exists()


@pytest.mark.parametrize(
    "saving",
    [
        "open('out/net.bin', 'w').write(given['lr'])",
        "open('out/draft', 'w').write(given['lr']); os.replace('out/draft', 'out/net.bin')",
        "open('../n', 'w').write(given['lr']); os.system('rm out/*; cp ../n out/net.bin')",
        "shutil.rmtree('out'); os.mkdir('out'); open('out/net.bin', 'w').write(given['lr'])",
    ],
)
@pytest.mark.slow
def test_the_users_files_outlast_every_run(folder, saving):
    mine = users("out/net.bin", "mine"), users("out/notes.txt", "mine")
    folder.script(f"import shutil\n{SCORE}{saving}")
    folder.task(command=f"{TAPPED} --lr=2", search_space={"lr": [1, 2]})
    folder.tune("baseline=true")
    assert {path: path.read_text() for path in Path("out").iterdir()} == dict.fromkeys(mine, "mine")
    assert of_the_winner(folder, "project_files/out/net.bin") == "1"
    assert not Path("results/.originals").exists()


@pytest.mark.slow
def test_a_script_may_save_in_the_results_folder_but_not_remove_it(folder):
    mine = users("results/model.pt", "mine")
    folder.script(f"{SCORE}open('results/model.pt', 'w').write(given['lr'])")
    folder.task(command=TAPPED, search_space=RATES)
    folder.tune()
    assert of_the_winner(folder, "project_files/results/model.pt") == "1"
    folder.script("import shutil; shutil.rmtree('results')")
    assert "results_dir=" in folder.tune(code=1)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize("home", ["dev", "sys", "my-packages"])
def test_files_are_put_back_whatever_the_projects_folder_is_called(folder, home):
    mine = users(f"{home}/model.pt", "mine")
    folder.script(f"{SCORE}open('model.pt', 'w').write(given['lr'])")
    Path("train.py").rename(f"{home}/train.py")
    folder.task(command=TAPPED, code_dir=home, search_space={"lr": [1, 2]})
    assert "model.pt, under project_files/ in its folder. Run by hand" in folder.tune()
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("flag", "name", "mode"),
    [("-E", "model.pt", "w"), ("-uI", "model.pt", "w"), ("", "a.csv", "r+")],
)
def test_a_file_is_put_back_if_python_is_isolated_or_writes_in_place(folder, flag, name, mode):
    mine = users(name, "mine")
    folder.script(f"{SCORE}open('{name}', '{mode}').write(given['lr'])")
    folder.task(command=TAPPED.replace(" train", f" {flag} train"), search_space={"lr": [1, 2]})
    folder.tune()
    assert (mine.read_text(), scores(folder)) == ("mine", {1: 1, 2: 2})


def test_a_file_of_the_users_is_put_back_even_if_it_is_named_like_data(folder):
    mine = users("data/test.bin", "mine")
    folder.script(f"{SCORE}open('data/test.bin', 'w').write(given['lr'])")
    folder.task(command=TAPPED)
    folder.tune("n_trials=1")
    assert mine.read_text() == "mine"


@pytest.mark.slow
def test_torch_save_is_heard_though_it_opens_its_file_from_c(folder):
    mine = users("cnn.pt", "mine")
    folder.script(f"import torch\n{SCORE}torch.save(given, 'cnn.pt')")
    folder.task(command=TAPPED)
    folder.tune("n_trials=1")
    assert mine.read_text() == "mine"
    assert list(Path("results").glob("*/trial-0/project_files/cnn.pt"))


@pytest.mark.slow
def test_a_script_that_goes_on_from_the_users_model_ends_the_search_until_that_is_moved(folder):
    mine = users("out/last.json", "[0, 0]")
    folder.script("path = 'out/last.json'" + GOES_ON)
    folder.task(command=TAPPED, search_space=RATES)
    assert "reads out/last.json and then replaces it" in folder.tune(code=1)
    assert (len(folder.calls()), mine.read_text()) == (1, "[0, 0]")
    mine.rename("mine.json")
    folder.tune()
    assert scores(folder) == {1: 1, 2: 2, 3: 3}


@pytest.mark.slow
def test_workers_that_save_to_one_file_are_told_the_file_and_the_remedy(folder):
    mine = users("model.pt", "mine")
    folder.script(f"{SCORE}open('model.pt', 'w').write(given['lr'])")
    folder.task(command=TAPPED)
    message = folder.tune("workers=2", "n_trials=9", code=1).partition("Error: ")[2]
    assert all(word in message for word in ("model.pt", "{folder}", "workers=1"))
    assert (len(folder.calls()) <= 4, mine.read_text()) == (True, "mine")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.slow
def test_logs_are_no_alarm_and_a_download_is_shared(folder, workers):
    users("helper.py", "")
    log = users("train.log", "mine")
    folder.script(f"""import helper
for path in ("data/set.bin", "sonnets.txt"):
    if not os.path.exists(path):
        os.makedirs("data", exist_ok=True)
        open(path, "w").write("text"), print(path, file=open("../fetched", "a"))
    open(path).read()
for path in ("wandb/latest/files", f"runs/{{os.getpid()}}"):
    os.makedirs(path, exist_ok=True)
    open(f"{{path}}/model.pt", "w").write(given["lr"])
open("results.json").read() if os.path.exists("results.json") else None
for path in ("train.log", "results.json", "status.txt"):
    open(path, "w").write(given["lr"])
{SCORE}""")
    folder.task(command=TAPPED)
    assert "again" not in folder.tune(f"workers={workers}", "n_trials=4").partition("Best trial")[0]
    assert len(folder.calls()) == len(scores(folder)) == 4
    assert len(Path("../fetched").read_text().split()) <= 2 * workers
    assert log.read_text() == "mine"


@pytest.mark.slow
def test_a_download_that_is_named_like_a_model_is_fetched_twice_at_most(folder):
    fetching = "open('weights.pt', 'w').write('same'); print(file=open('fetched', 'a'))"
    folder.script(f"if not os.path.exists('weights.pt'): {fetching}\n{SCORE}")
    folder.task(command=TAPPED)
    folder.tune("n_trials=4")
    assert Path("fetched").read_text() == "\n\n"


@pytest.mark.slow
def test_another_languages_model_is_found_by_the_name_in_its_script(folder):
    users("train.sh", 'test -e model.bin && exit 1\necho "val_loss: $1"\necho $1 > model.bin')
    folder.task(command="sh train.sh {lr}", search_space=RATES)
    folder.tune()
    assert scores(folder) == {1: 1, 2: 2, 3: 3}
    assert of_the_winner(folder, "project_files/model.bin") == "1\n"


@pytest.mark.parametrize(
    ("name", "saving"),
    [
        ("train.log", "echo $1 > train.log"),
        ("notes.md", "echo $1 >notes.md"),
        ("out/a.txt", "N=a; echo $1 | tee out/$N.txt"),
        ("model.bin", "echo $1 > ../draft; mv ../draft model.bin"),
        ("0300.model", "echo $1 | dd status=none of=$(printf %04d 300).mod$(echo el)"),
    ],
)
@pytest.mark.parametrize("command", ["sh train.sh {lr}", TAPPED])
def test_what_another_program_replaces_is_put_back(folder, command, name, saving):
    mine = users(name, "mine")
    users("train.sh", f'echo "val_loss: $1"\n{saving}')
    folder.script("import subprocess; subprocess.run(['sh', 'train.sh', given['lr']])")
    folder.task(command=command, search_space={"lr": [1, 2]})
    folder.tune()
    assert (mine.read_text(), scores(folder)) == ("mine", {1: 1, 2: 2})
    assert of_the_winner(folder, f"project_files/{name}") == "1\n"


def test_another_program_may_not_go_on_from_the_users_model(folder):
    mine = users("model.bin", "1")
    users("train.sh", 'echo "val_loss: $(cat model.bin)"\necho $1 > model.bin')
    folder.task(command="sh train.sh {lr}")
    assert "may read model.bin and then replaces it" in folder.tune(code=1)
    assert mine.read_text() == "1"


def test_a_file_is_still_watched_when_the_run_that_copied_it_has_ended(folder):
    mine = users("train.log", "mine")
    users("train.sh", 'sleep $(($1 - 1))\necho "val_loss: $1"\necho $1 > train.log')
    folder.task(command="sh train.sh {lr}", search_space=RATES)
    folder.tune("workers=3")
    assert mine.read_text() == "mine"


def test_the_users_own_edits_and_trainings_and_a_growing_log_are_left_alone(folder):
    others = [users(name, "old") for name in ("todo.txt", "net.conf", "model.cpp", "b/model.pt")]
    log = users("all.log", "old\n")
    # Without the tap, nothing tells of what this script writes. It stands in for the user.
    folder.script(f"for name in {list(map(str, others))}: open(name, 'w').write('new')")
    users("train.sh", f'{PYTHON} train.py net.conf\necho "val_loss: $1" | tee -a all.log')
    folder.task(command="sh train.sh {lr}", search_space={"lr": [1]})
    folder.tune()
    assert [path.read_text() for path in others] == ["new"] * 4
    assert log.read_text() == "old\nval_loss: 1\n"


@pytest.mark.slow
def test_the_next_command_puts_back_what_a_killed_one_had_set_aside(folder):
    mine = users("model.json", "1")
    waiting = (
        "if len(open('calls').readlines()) == 1: open(f'pid-{os.getpid()}', 'a'); time.sleep(99)"
    )
    folder.script(f"with open('model.json', 'w') as file: file.write('2')\n{waiting}\n{SCORE}")
    folder.task(command=TAPPED)
    search = folder.start("n_trials=1", "heartbeat=1")
    wait_until(folder.pids)
    search.send_signal(signal.SIGKILL)
    search.wait()
    wait_until(lambda: not any(map(is_alive, folder.pids())))
    folder.tune("n_trials=1", "heartbeat=1")
    assert json.loads(mine.read_text()) == 1
