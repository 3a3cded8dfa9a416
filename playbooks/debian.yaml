- name: Swap Debian's agent for ours
  hosts: all
  become: true
  tasks:
    - name: Run tools/test-debian
      ansible.builtin.command:
        cmd: tools/test-debian {{ test_debian_options | default('') }}
        chdir: "{{ zuul.project.src_dir }}"
      changed_when: true
