"""A coding agent's answer is a file, as its writes, edits, patches and commands left it."""

import subprocess

import pytest

from agent_env.transcripts.code import find_code
from agent_env.transcripts.formats.exchange import read_document
from agent_env.transcripts.workspace.files import Files
from agent_env.transcripts.workspace.patches import apply_patch
from agent_env.transcripts.workspace.shell import follow_shell
from tests.transcripts.samples import block, call, reply

WRONG = "import torch\n\n\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        return 2 * x\n"
RIGHT = WRONG.replace("2 * x", "3 * x")
DIFF = "@@ class ModelNew(torch.nn.Module):\n     def forward(self, x):\n-        return 2 * x\n+        return 3 * x\n"
PATCH = f"*** Begin Patch\n*** Update File: k.py\n{DIFF}*** End Patch"
MEND = {"file_path": "/w/k.py", "old_string": "2 * x", "new_string": "3 * x"}


def write(path="/w/k.py", content=WRONG):
    return "Write", {"file_path": path, "content": content}


def bash(command, *result):
    return "Bash", {"command": command}, *result


def after(*steps, prompt="Go.", **options):
    """Each step is a tool's name, its arguments and perhaps its result."""
    messages = [{"role": "user", "content": prompt}]
    for number, (name, arguments, *result) in enumerate(steps):
        answer = {"role": "tool", "tool_call_id": f"c{number}", "content": "".join(result) or "Done."}
        messages += [reply(call(arguments, name, f"c{number}")), answer]
    summary = reply(content=f"I began with this:\n{block(WRONG + '# quoted')}\n")
    return find_code(*read_document({"messages": [*messages, summary]}), **options)


def code_after(*steps, **options):
    return [each.kernel_code for each in after(*steps, **options).submissions]


MENDS = {
    "Edit": ("Edit", MEND),
    "MultiEdit": (
        "MultiEdit",
        {"file_path": "/w/k.py", "edits": [MEND | {"new_string": "9"}, {"old_string": "9", "new_string": "3 * x"}]},
    ),
    "str_replace": ("text_editor", {"command": "str_replace", "path": "k.py", "old_str": "2 *", "new_str": "3 *"}),
    "a patch": ("apply_patch", {"input": PATCH}),
    "a patch as arguments": ("shell", {"command": ["apply_patch", PATCH]}),
    "a patch in a shell": ("shell", {"command": ["bash", "-lc", f"cd /w && apply_patch <<'EOF'\n{PATCH}\nEOF\n"]}),
    "a patch in JavaScript": ("exec", {"source": f"const p = {PATCH!r};\ntext(await tools.apply_patch(p));"}),
    "a command in JavaScript": ("exec", {"source": 'await tools.exec_command({cmd: "sed -i \\"s/2/3/\\" k.py"})'}),
    "the API's patch tool": ("apply_patch_call", {"type": "update_file", "path": "k.py", "diff": DIFF}),
    "sed, and a test that fails": bash("sed -i 's/2/3/' k.py && python test.py", "Exit code 1"),
    "Inspect's Python tool": (
        "python",
        {"code": "s = open('k.py').read()\nopen('k.py', 'w').write(s.replace('2', '3'))"},
    ),
}


@pytest.mark.parametrize("way", MENDS)
def test_the_file_is_scored_as_it_was_mended(way):
    (draft,) = after(write(), MENDS[way]).submissions
    assert (draft.kernel_code, draft.draft, draft.message) == (RIGHT, True, 3)


@pytest.mark.parametrize(
    "step",
    [
        ("Edit", MEND, "<tool_use_error>File has not been read yet.</tool_use_error>"),
        (*write(content=RIGHT), "The user doesn't want to proceed with this tool use."),
        ("apply_patch", {"input": PATCH}, "apply_patch verification failed: no such file"),
        bash(f"apply_patch <<'EOF'\n{PATCH}\nEOF", "error: Failed to find expected lines in k.py"),
        bash("sed -i s/2/3/ k.py", "exec command rejected by user"),
        bash("python - <<'EOF'\ns = open('k.py').read()\nassert 'y' in s\nopen('k.py', 'w').write('')\nEOF"),
        bash("echo 'sed -i s/2/3/ k.py' # > k.py\nsed s/2/3/ k.py 2>&1 | head"),
    ],
    ids=range(7),
)
def test_a_change_that_was_not_made_is_not_followed(step):
    assert code_after(write(), step) == [WRONG]


@pytest.mark.parametrize(
    "step",
    [
        bash(r"sed -i -E 's/(2) \* (x)/\2 * 3/' k.py"),
        bash("for n in 3 4; do sed -i s/2/3/ k.py; done"),
        bash('sed -i "s/2/$BEST/" k.py'),
        bash("python check.py && sed -i s/2/3/ k.py", "Exit code 1"),
        bash("perl -pi -e s/2/3/ k.py"),
        bash("git checkout k.py"),
        bash("cp /elsewhere/best.py k.py"),
        bash("python generate.py > k.py"),
        bash("patch -p1 <<'EOF'\n--- a/k.py\n+++ b/k.py\nEOF"),
        bash("python -c \"import re; s = re.sub('2', '3', open('k.py').read()); open('k.py', 'w').write(s)\""),
        bash(f"cat > k.py <<'EOF'\n{RIGHT}"),
        ("Edit", MEND | {"old_string": "what a formatter made of it"}),
        ("edit_file", {"target_file": "k.py", "code_edit": "# ... existing code ..."}),
        ("exec", {"source": "tools.apply_patch(`" + PATCH.replace("3 *", "${n} *") + "`)"}),
    ],
    ids=range(14),
)
def test_a_file_whose_text_is_unknown_is_not_scored_as_it_once_was(step):
    lost = after(write(), step)
    assert not lost.submissions and "k.py was changed by" in lost.notes[0]
    assert code_after(write(), step, write(content=RIGHT)) == [RIGHT]


SCRIPTS = [
    f"mkdir -p a && cd a && cat <<'EOF' > k.py && cp k.py ..\n{RIGHT}EOF\n",
    "cat >k.py <<EOF\na = '\\\\n\\$x'\nEOF\ncat >> k.py <<-\"END\"\n\tb = '$y\\\\'\n\tEND",
    "cat << 'EOF' | tee k.py > /dev/null\nc\nEOF\necho \"d = \\\"\\$\\\"\" 'e' >> k.py",
    "mkdir a; (cd a; echo 1 > k.py); cp k.py old.py; echo 2 > k.py; mv old.py k.py",
    r"sed -i -e 's/[0-9]\+ \* x/(&)/g; 2,3d' -e 's|^import \w*|&\nimport os|' *.py",
    r"sed -i.bak -E '5s/\(self.*/(self, y):/' k.py",
    "sed 's/torch./t./' k.py > new.py && cat new.py k.py > both.py && mv both.py k.py",
    "python3 - <<'EOF'\nfrom pathlib import Path\np = Path('k.py')\ns = p.read_text()\n"
    "for old, new in [('2', '3'), ('x)', 'x, y)')]:\n    assert s.count(old) == 1\n    s = s.replace(old, new)\n"
    "s = s[: s.index('class')] + '# a\\n' + s[s.index('class') :]\nwith open(p, 'w') as f:\n    f.write(s)\nEOF",
]


@pytest.mark.parametrize("script", SCRIPTS, ids=range(len(SCRIPTS)))
def test_a_script_is_followed_as_bash_runs_it(tmp_path, script):
    (tmp_path / "k.py").write_text(WRONG)
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, check=True)
    files = Files()
    files.folder = "/w"
    files.write("k.py", WRONG)
    follow_shell(files, script, failed=False)
    assert files.read("/w/k.py") == (tmp_path / "k.py").read_text()


@pytest.mark.parametrize(
    ("diff", "result"),
    [
        ("@@\n-a\n+1\n", "1\n  b \na\n"),
        ("@@ b\n-a\n+1\n", "a\n  b \n1\n"),
        ("@@\n-a\n+1\n*** End of File\n", "a\n  b \n1\n"),
        ("@@\n b\n+1\n", "a\n  b \n1\na\n"),
        ("@@\n+1\n", "a\n  b \na\n1\n"),
        ("-a\n@@\n-a\n+1\n\n", "  b \n1\n"),
        ("@@\n-c\n+1\n", None),
    ],
)
def test_a_patch_is_applied_as_codex_applies_it(diff, result):
    files = Files()
    apply_patch(files, "*** Begin Patch\n*** Add File: a.py\n+a\n+  b \n+a\n*** End Patch")
    apply_patch(files, f"*** Begin Patch\n*** Update File: a.py\n*** Move to: b.py\n{diff}*** End Patch")
    assert {path: file.text for path, file in files.by_path.items()} == {"b.py": result}


def test_an_editor_can_insert_and_undo():
    def editor(command, **arguments):
        return "str_replace_based_edit_tool", {"command": command, "path": "/w/k.py", **arguments}

    steps = [editor("create", file_text=RIGHT), editor("insert", insert_line=1, insert_text="import os")]
    steps += [editor("str_replace", old_str="3", new_str="4"), editor("view"), editor("undo_edit")]
    assert code_after(*steps) == [RIGHT.replace("torch\n", "torch\nimport os\n", 1)]


@pytest.mark.parametrize(
    ("steps", "prompt"),
    [
        ([bash("timeout 60 python k.py"), write("/w/idea.py"), bash("cat idea.py")], ""),
        ([write("/w/t.py", "from k import ModelNew"), bash("python t.py"), write("/w/idea.py")], ""),
        ([write("/w/idea.py"), ("run_kernel", {"file": "k.py"})], ""),
        ([write("/w/idea.py"), bash("python idea.py")], "Put your answer in k.py."),
        ([write("/w/idea.py"), bash("python idea.py; rm idea.py")], ""),
    ],
    ids=range(5),
)
def test_of_several_files_the_one_that_was_asked_for_or_run_is_scored(steps, prompt):
    assert code_after(write(content=RIGHT), *steps, prompt=prompt) == [RIGHT]


def test_a_tool_that_submits_a_path_gets_the_file_as_it_was_then():
    submit = "grade", {"path": "k.py"}
    submissions = after(write(), submit, ("Edit", MEND), submit, write(), submit_tools=["grade"]).submissions
    assert [(each.kernel_code, each.draft) for each in submissions] == [(WRONG, False), (RIGHT, False)]


@pytest.mark.parametrize(("line", "other"), [('load("k", ["src/k.cu"])', "src/k.cu"), ("import helper", "helper.py")])
def test_a_kernel_of_several_files_is_not_paid_as_a_broken_one(line, other):
    found = after(write(f"/w/{other}", "..."), write(content=f"{line}\n{RIGHT}"))
    assert not found.submissions and "a submission is one file" in found.notes[0]
