import math

import torch
import torch.nn as nn
import torch.nn.functional as F

num_tokens, vocab_size = 2560, 32000


class Model(nn.Module):
    """Generalised Jensen-Shannon divergence between a teacher's and a student's predictions, for each token.

    Both are softmaxes of logits over the temperature. With the mixture m = beta * teacher + (1 - beta) * student, the
    result is beta * KL(teacher || m) + (1 - beta) * KL(student || m), in float32.
    """

    def __init__(self, beta, temperature):
        super().__init__()
        self.beta, self.temperature = beta, temperature

    def forward(self, student_logits, teacher_logits):
        student = (student_logits.float() / self.temperature).log_softmax(dim=1)
        teacher = (teacher_logits.float() / self.temperature).log_softmax(dim=1)
        mixture = torch.logaddexp(teacher + math.log(self.beta), student + math.log(1 - self.beta))
        from_teacher = F.kl_div(mixture, teacher, reduction="none", log_target=True).sum(dim=1)
        from_student = F.kl_div(mixture, student, reduction="none", log_target=True).sum(dim=1)
        return self.beta * from_teacher + (1 - self.beta) * from_student


def get_inputs():
    teacher = torch.randn(num_tokens, vocab_size) * 3
    student = teacher * 0.5 + torch.randn(num_tokens, vocab_size) * (torch.rand(num_tokens, 1) * 3 + 2)
    return [student.bfloat16(), teacher.bfloat16()]


def get_init_inputs():
    return [0.3, 2.0]
