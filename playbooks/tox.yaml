- name: Run tox environments
  hosts: all
  tasks:
    # As root: tools/tox installs packages, and the sandbox creates namespaces.
    - name: Run tools/tox
      become: true
      ansible.builtin.command:
        argv: [tools/tox, -e, "{{ tox_envlist }}"]
        chdir: "{{ zuul.project.src_dir }}"
      environment: "{{ tox_environment | default({}) }}"
      changed_when: true
