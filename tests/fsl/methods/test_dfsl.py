import pytest
import torch
from torch.nn.functional import cosine_similarity, normalize

from fsl.methods.dfsl import WeightGenerator
from fsl.training.model import CosineClassifier


@pytest.mark.parametrize("query_matrix", [True, False])
def test_weight_generator_matches_paper_equation(query_matrix):
    torch.manual_seed(0)
    generator = WeightGenerator(CosineClassifier(6, 4), query_matrix=query_matrix)
    for parameter in generator.parameters():
        torch.nn.init.normal_(parameter)
    support, base_indices = torch.rand(3, 6), [0, 2, 3]
    unit_vectors, attended_weights = normalize(support, dim=1), torch.zeros(6)
    for vector in unit_vectors:
        query = generator.query @ vector if query_matrix else vector
        cosines = cosine_similarity(query, generator.keys[base_indices], dim=-1)
        for attention, index in zip((generator.gamma * cosines).softmax(0), base_indices, strict=True):
            attended_weights += attention * normalize(generator.classifier.weight[index], dim=0) / len(unit_vectors)
    expected = generator.phi_average * unit_vectors.mean(0) + generator.phi_attention * attended_weights
    torch.testing.assert_close(generator(support, torch.tensor(base_indices)), expected)


def test_training_logits_equal_classifier_logits():
    torch.manual_seed(0)
    generator, queries, novel_weights = WeightGenerator(CosineClassifier(6, 4)), torch.rand(9, 6), torch.randn(2, 6)
    expected = generator.classifier(queries, torch.cat([generator.classifier.weight, novel_weights]))
    torch.testing.assert_close(generator.compute_logits(normalize(queries), novel_weights), expected)
