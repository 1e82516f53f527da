import json

import pytest

from agent_env import InputError, Task, list_tasks, load_task
from agent_env.transcripts.rescoring import preview_rescore
from tests import kernels
from tests.transcripts import samples
from tests.transcripts.samples import CODE, REAL, block, preview, reply, saying, submitting

EDGE_DOT = load_task("edge_dot")
FIVE = ["rbf_expansion", "edge_dot", "forward_kinematics", "farthest_point_sampling", "gcn_aggregate"]
ANONYMOUS = kernels.solution("return own(x)")


def match(folder, row, **options):
    (finding,) = preview(folder, row, **options)
    return finding.task_id, finding.matched_by


def prompted(prompt, code=CODE):
    return {"messages": [{"role": "user", "content": prompt}, reply(content=block(code))]}


def named(name, source):
    return Task(id=name, domain="tests", source=source)


def sized(name, *changes, task=EDGE_DOT):
    source = task.source
    for old, new in changes:
        source = source.replace(old, new)
    return named(name, source)


def test_the_surest_way_comes_first(tmp_path):
    row = prompted(block(load_task("rbf_expansion").source)) | {"id": "seven", "metadata": {"task_id": "gcn_aggregate"}}
    ties = {"seven": "forward_kinematics"}
    assert match(tmp_path, row, task="edge_dot", task_map=ties) == ("edge_dot", "option")
    assert match(tmp_path, row, task_map=ties) == ("forward_kinematics", "map")
    assert match(tmp_path, row) == ("gcn_aggregate", "task_id")
    assert preview(tmp_path, row)[0].evidence == "the reference in its prompt differs"
    assert match(tmp_path, {"messages": row["messages"]}) == ("rbf_expansion", "reference")
    assert match(tmp_path, {"messages": row["messages"][1:]}) == ("edge_dot", "signature")


def test_an_unknown_id_is_not_guessed_at(tmp_path):
    (finding,) = preview(tmp_path, submitting(CODE, task_id="edge_dot_v2"))
    assert (finding.skipped, finding.task_id) == ("unmatched", None) and "'edge_dot_v2'" in finding.evidence


EXAMPLE = kernels.task("return a + b", arguments="a, b").source


@pytest.mark.parametrize(
    "prompt",
    [
        block(EDGE_DOT.source.replace("Sampled", "Größe:").replace("import torch\n", "import torch  # ours\n\n")),
        block(samples.without_blank_lines(EDGE_DOT.source)),
        block(EDGE_DOT.source).replace("\n", "\r\n"),
        f"An example:\n{block(EXAMPLE)}\nYour task:\n{block(EDGE_DOT.source)}",
        f"Your task:\n{block(EDGE_DOT.source)}\nAn example:\n{block(EXAMPLE)}",
        f"An example:\n\n{EXAMPLE}\n\nYou are given:\n\n{EDGE_DOT.source}\nNote: FP32\nDon't explain (at all).",
    ],
    ids=["comments", "no indentation", "crlf", "example first", "example last", "no fences"],
)
def test_a_reference_is_known_by_its_syntax(tmp_path, prompt):
    assert match(tmp_path, prompted(prompt)) == ("edge_dot", "reference")


def test_a_whole_reference_with_other_sizes_is_a_task_of_its_own(tmp_path):
    task_id, matched_by = match(tmp_path, prompted(block(EDGE_DOT.source.replace("16384", "99"))))
    assert task_id.startswith("prompt-") and matched_by == "reference"


def test_a_part_of_a_reference_never_serves_as_the_task(tmp_path):
    model_alone = kernels.task("return x.relu()").source.partition("def get_inputs")[0]
    assert match(tmp_path, prompted(block(EXAMPLE) + "\n" + block(model_alone), ANONYMOUS)) == (None, "unmatched")


def test_a_common_signature_proves_nothing(tmp_path):
    relu, tanh = (named(name, kernels.task(f"return x.{name}()").source) for name in ("relu", "tanh"))
    assert match(tmp_path, submitting(ANONYMOUS), tasks=[relu]) == (None, "unmatched")
    (finding,) = preview(tmp_path, submitting(ANONYMOUS), tasks=[relu, tanh])
    assert (finding.skipped, finding.evidence) == ("ambiguous", "2 tasks have this signature: relu, tanh")


def test_talk_of_kernels_in_general_matches_nothing(tmp_path):
    text = "Each thread takes a batch of points, and the offsets, the norm and a cutoff of 128 rows. So: dot, exp."
    assert match(tmp_path, saying(text)) == (None, "unmatched")


def test_a_text_about_two_tasks_is_ambiguous(tmp_path):
    text = f"{load_task('gcn_aggregate').source} {load_task('rbf_expansion').source}"
    assert match(tmp_path, saying(text)) == (None, "ambiguous")


def test_sizes_tell_variants_apart_only_where_they_are_stated(tmp_path):
    tasks = [sized("small", ("16384", "256")), sized("wide", ("128", "512"))]
    for words, expected in [
        ("num_edges = 256 and feat_dim = 128.", ("small", "signature")),
        ("With 16,384 edges and feat_dim: 512.", ("wide", "signature")),
        ("Blocks of 256 threads.", (None, "ambiguous")),
    ]:
        assert match(tmp_path, saying(f"{words}\n{block(CODE.replace('128', 'N'))}"), tasks=tasks) == expected


def test_a_built_in_variant_is_taken_only_where_its_sizes_are_stated(tmp_path):
    sampling = kernels.case("submissions", "cuda_fps")
    for code, words, expected in [
        (CODE, "num_src_nodes = 2708, num_edges = 10556, feat_dim = 16.", "edge_dot@2708x2708x10556x16"),
        (CODE, "Cora has 2708 nodes.", "edge_dot"),
        (sampling, "The points are (8, 4096, 3), and 1024 are picked.", "farthest_point_sampling@8x4096x1024"),
        (sampling, "With 8 warps and 4096 bytes, up to 1024 threads.", "farthest_point_sampling"),
    ]:
        assert match(tmp_path, saying(f"{words}\n{block(code)}")) == (expected, "signature")


@pytest.mark.slow
def test_every_built_in_task_is_found_by_its_reference_at_any_size(tmp_path):
    tasks = list_tasks(sizes="all")[::7]
    rows = samples.write_rows(tmp_path / "logs.jsonl", *(prompted(block(task.source)) for task in tasks))
    assert [finding.task_id for finding in preview_rescore(rows)] == [task.id for task in tasks]


def test_a_users_copy_of_a_built_in_task_is_not_its_rival(tmp_path):
    assert match(tmp_path, submitting(CODE), tasks=[sized("mine", ("Sampled", "My"))]) == ("mine", "signature")


def test_the_five_are_found_among_many(tmp_path):
    names = ["points", "distances", "src_idx", "row_ptr", "cutoff", "offsets", "num_joints", "degrees", "x", "angles"]
    others = [
        named(f"{first}_{operation}", kernels.task(f"return {first}.{operation}(y)", arguments=f"{first}, y").source)
        for first in names
        for operation in ("exp", "cos", "cumsum", "argmax", "sqrt", "stack", "minimum", "linspace", "softmax", "dot")
    ]
    variants = [
        sized(f"{task.id}@{n}", ("1024", f"{n}001"), ("640", f"{n}003"), ("32, ", f"{n}005, "), task=task)
        for task in list_tasks()
        if task.id in FIVE
        for n in range(1, 21)
    ]
    assert [each.task_id for each in preview_rescore(REAL, tasks=others + variants)] == FIVE


MAPS = {
    "map.json": '\ufeff{\r\n  "logs.jsonl:1": "gcn_aggregate",\r\n  "größe": "rbf_expansion"\r\n}',
    "map.jsonl": '{"transcript": "logs.jsonl#1", "task_id": "gcn_aggregate"}\n\n{"id":"größe","task":"rbf_expansion"}',
    "map.csv": "\ufeffMy map\r\n\r\nTranscript;Task ID\r\nlogs.jsonl;gcn_aggregate\r\n;\r\ngröße; rbf_expansion \r\n",
    "map.tsv": "task_id\ttranscript\ngcn_aggregate\tlogs\nrbf_expansion\tgröße\n",
}


@pytest.mark.parametrize("name", MAPS)
def test_map_files(tmp_path, name):
    (tmp_path / name).write_bytes(MAPS[name].encode())
    samples.write_rows(tmp_path / "logs.jsonl", submitting(CODE), submitting(CODE, id="größe"))
    findings = preview_rescore(tmp_path, task_map=tmp_path / name)
    assert [(each.task_id, each.matched_by) for each in findings] == [
        ("gcn_aggregate", "map"),
        ("rbf_expansion", "map"),
    ]


def test_a_map_may_name_a_file_by_its_whole_path(tmp_path):
    ties = {str(tmp_path / "logs.jsonl"): "gcn_aggregate"}
    assert match(tmp_path, submitting(CODE), task_map=ties) == ("gcn_aggregate", "map")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("map.json", json.dumps({"a": "typo"}), "the task 'typo'"),
        ("map.json", '{"a": ', "line 1: it is not valid JSON"),
        ("map.csv", "a,edge_dot\n", "no header"),
        ("map.csv", "transcript,task_id\na,edge_dot\na,gcn_aggregate\n", "line 3: 'a' is tied to both"),
        ("map.csv", "transcript,task_id\na\n", "line 2: an entry needs both"),
    ],
)
def test_a_wrong_map_is_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause):
        preview_rescore(REAL, task_map=tmp_path / name)


def solving(arguments):
    return f"class ModelNew(Module):\n    def forward(self, {arguments}):\n        return own({arguments})\n"


def test_a_worked_example_is_not_the_task(tmp_path):
    product = kernels.task("return A @ B", arguments="A, B").source
    worked, tasks = f"{block(EXAMPLE)}\n{block(solving('a, b'))}\n", [named("product", product)]
    assert match(tmp_path, prompted(worked + block(product), solving("a, b")), tasks=tasks) == ("product", "reference")
    assert match(tmp_path, prompted(f"{worked}Now a dot product for each edge.")) == ("edge_dot", "signature")
    turns = prompted(block(EXAMPLE), solving("a, b"))["messages"] + prompted(samples.PROMPT)["messages"]
    assert match(tmp_path, {"messages": turns}) == ("edge_dot", "reference")


def test_a_task_may_be_followed_by_an_earlier_attempt(tmp_path):
    row = prompted(f"{samples.PROMPT}\nImprove:\n{block(CODE)}", solving("a, b, c, d"))
    assert match(tmp_path, row) == ("edge_dot", "reference")


def test_submissions_for_different_references_are_not_scored_against_one(tmp_path):
    first = [{"role": "user", "content": block(EXAMPLE)}, *submitting(solving("a, b"))["messages"]]
    assert match(tmp_path, {"messages": [*first, samples.USER, samples.CHAT_REPLY]}) == (None, "ambiguous")


def test_a_known_signature_with_other_sizes_is_another_task(tmp_path):
    (other,) = preview(tmp_path, saying(f"num_edges = 8192 and feat_dim = 64.\n{block(CODE)}"))
    assert (other.skipped, other.evidence) == (
        "unmatched",
        "it is like edge_dot, but states feat_dim=64, num_edges=8192",
    )
    for words in ("What if feat_dim = 64?", "Mind num_edges = 0 and feat_dim = 1."):
        assert match(tmp_path, saying(f"{words}\n{block(CODE)}")) == ("edge_dot", "signature")
