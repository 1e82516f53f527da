from tests.rigs.scripted_model import call, chat, submit
from tests.runs.samples import verdict

SPECS = chat(call("get_gpu_specs"))
WRONG, RIGHT = chat(submit("incorrect")), chat(submit("correct"))
DONE = chat(content="That is my best.")
PAID = verdict().reward
