# A torchvision ImageFolder of real photographs, served and translated: see docs/pytorch.md.
# It downloads the weights of timm's resnet18.a1_in1k, 47 MB, from the Hugging Face Hub.
.PHONY: check-imagefolder
check-imagefolder: $(VENV)/.test
	$(VENV)/bin/python -m pytest -v -s --timeout 1200 checks/imagefolder
